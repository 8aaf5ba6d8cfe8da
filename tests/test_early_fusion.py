import pytest
import torch
from helpers import small_vit
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from vit_backbone import InputError

windows, positions = st.sampled_from([0, 2]), st.sampled_from(["learned", "rotary"])


@given(windows, positions)
def test_extra_tokens_at_the_input_act_as_registers(window, positions):
    fields = dict(window=window, global_blocks=(1,), positions=positions)
    with_registers, plain = small_vit(registers=3, **fields), small_vit(**fields)
    state = dict(with_registers.named_parameters())
    plain.load_state_dict(state | {"prefix": state["prefix"][:1]})
    images = torch.randn(2, 3, 3, 24, 40)
    ours, expected = plain(images, extra=state["prefix"][1:].expand(2, -1, -1)), with_registers(images)
    assert_close(ours[:2] + (ours.extra,), expected[:3], atol=1e-4, rtol=0)


@given(windows, positions, st.integers(0, 1), st.integers(0, 3))
def test_padding_among_them_changes_nothing(window, positions, block, real):
    vit = small_vit(window=window, global_blocks=(1,), positions=positions)
    images, extra = torch.randn(2, 2, 3, 24, 40), torch.randn(2, 3, 32)
    mask = torch.arange(3) < torch.tensor([[3], [real]])
    extra[~mask] = torch.nan
    batch = vit(images, extra=extra, extra_block=block, extra_mask=mask)
    alone = vit(images[1:], extra=extra[1:, :real], extra_block=block)
    assert_close(
        (batch.patches[1:], batch.extra[1:, :, :real]), (alone.patches, alone.extra), atol=1e-4, rtol=0
    )
    assert not batch.extra[1, :, real:].any()
    assert torch.equal(alone.patches, vit(images[1:]).patches) == (real == 0)


def test_they_enter_at_the_chosen_block_and_get_gradients():
    vit, images = small_vit(depth=3, window=2, global_blocks=(2,)), torch.randn(1, 2, 3, 24, 40)
    vit.checkpointing, extra = True, torch.randn(1, 2, 1, 32, requires_grad=True)
    fused, plain = vit(images, (0, 1), extra=extra, extra_block=1), vit(images, (0, 1))
    assert torch.equal(fused.hidden[0], plain.hidden[0]) and plain.extra is None
    assert ((fused.hidden[1] - plain.hidden[1]).abs().amax(-1) > 1e-5).all()
    fused.patches[0, 0, :, 0].sum().backward()
    assert extra.grad[0, 0].any() and not extra.grad[0, 1].any()


@pytest.mark.parametrize(
    "given, message",
    [
        (dict(extra=torch.zeros(1, 2, 5)), "count, 32"),
        (dict(extra=torch.zeros(2, 2, 32)), r"\[1, count"),
        (dict(extra=torch.zeros(1, 2, 32), extra_block=2), "extra_block"),
        (dict(extra=torch.zeros(1, 2, 32), extra_mask=torch.ones(1, 3).bool()), "extra_mask"),
    ],
)
def test_mistakes(given, message):
    with pytest.raises(InputError, match=message):
        small_vit()(torch.zeros(1, 3, 8, 8), **given)
