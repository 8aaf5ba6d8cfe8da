import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from vit_backbone import CommandEncoder, InputError, TokenAdapter


@given(st.integers(1, 9), st.integers(0, 5), st.integers(0, 5))
def test_a_padded_sample_equals_itself_alone_through_a_transformer(visual, real, padding):
    adapter = TokenAdapter(dim=16, inputs={"vision": 12, "type": 5})
    layer = torch.nn.TransformerEncoderLayer(16, 2, 16, 0, batch_first=True)
    v, n = torch.randn(2, visual, 12), torch.randn(2, real + padding, 5)
    mask = torch.arange(real + padding) < torch.tensor([[real], [real + padding]])
    n[~mask] = torch.nan
    batch, alone = (
        adapter({"type": n, "vision": v}, masks={"type": mask}),
        adapter({"vision": v[:1], "type": n[:1, :real]}),
    )
    assert batch.tokens.shape == (2, visual + real + padding, 16) and torch.equal(
        batch.mask[:, visual:], mask
    )
    assert_close(batch["type"][:1, :real], alone["type"])
    mixed = batch.split(layer(batch.tokens, src_key_padding_mask=~batch.mask))
    assert_close(mixed["vision"][:1], alone.split(layer(alone.tokens))["vision"], atol=1e-4, rtol=0)
    mixed["vision"].sum().backward()
    assert all(p.grad.isfinite().all() for p in adapter.parameters())


def test_commands_by_name_and_code():
    encoder = CommandEncoder(8)
    tokens = encoder(["right", "left", "straight"])
    assert tokens.shape == (3, 1, 8) and len(tokens.unique(dim=0)) == 3
    assert torch.equal(tokens, encoder(torch.tensor([0, 1, 2]))) and torch.equal(tokens[1:2], encoder("left"))
    with pytest.raises(InputError, match="navigation command 'back'"):
        encoder(["back"])


@pytest.mark.parametrize(
    "streams, masks, message",
    [
        ({"vision": torch.zeros(1, 2, 5)}, None, "'vision' must be.*4"),
        ({"lidar": torch.zeros(1, 2, 4)}, None, "Unknown stream 'lidar'"),
        (
            {"vision": torch.zeros(1, 2, 4)},
            {"vision": torch.ones(1, 3, dtype=bool)},
            "mask of stream 'vision'",
        ),
        ({"vision": torch.zeros(1, 2, 4), "route": torch.zeros(2, 2, 3)}, None, "'route': 2"),
    ],
)
def test_errors_name_the_stream(streams, masks, message):
    with pytest.raises(InputError, match=message):
        TokenAdapter(8, {"vision": 4, "route": 3})(streams, masks)
