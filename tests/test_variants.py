"""Each architecture variant, by the property that defines it."""

import math

import pytest
import torch
from einops import rearrange
from helpers import small_vit
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from vit_backbone import InputError, ViT
from vit_backbone.models.backbones.vit_backbone import ViTBackbone

VARIANTS = [
    *({"positions": name} for name in ("none", "learned_2d", "sincos", "relative", "rotary")),
    *(
        {"positions": name, "positions_at": at}
        for name in ("learned", "relative")
        for at in ("blocks", "shared")
    ),
    {"axial": True, "positions": "relative"},
    {"window": 2, "global_blocks": (1,), "positions": "relative"},
    {"stem": "resnet18"},
]


def shuffled(images, order):
    patches = rearrange(images, "b c (h p) (w q) -> b (h w) c p q", p=8, q=8)[:, order]
    return rearrange(patches, "b (h w) c p q -> b c (h p) (w q)", h=images.shape[2] // 8)


@pytest.mark.parametrize("positions", ["none", "learned", "learned_2d", "sincos", "relative", "rotary"])
def test_only_without_positions_does_shuffling_patches_shuffle_tokens(positions):
    vit, images, order = small_vit(positions=positions), torch.randn(1, 3, 32, 48), torch.randperm(24)
    same = torch.allclose(vit(shuffled(images, order)).patches, vit(images).patches[:, order], atol=1e-4)
    assert same == (positions == "none")


@pytest.mark.parametrize("positions", ["learned_2d", "sincos"])
def test_half_the_channels_say_the_column_and_half_the_row(positions):
    table = small_vit(positions=positions).positions((4, 7)).view(4, 7, 32)
    assert (table[..., :16] == table[:1, :, :16]).all() and (table[..., 16:] == table[:, :1, 16:]).all()
    assert len(table.flatten(0, 1).unique(dim=0)) == 28


def test_sincos_is_fixed_and_spans_the_same_range_at_any_size():
    positions = small_vit(positions="sincos", grid=(3, 5)).positions
    table = positions((3, 5)).view(3, 5, 32)
    assert not list(positions.parameters())
    assert_close(
        table[2, 4, [0, 2, 8, 16]], torch.tensor([math.sin(4), math.sin(0.4), math.cos(4), math.sin(2)])
    )
    assert_close(positions((9, 15)).view(9, 15, 32)[1::3, 1::3], table, atol=1e-5, rtol=0)


@pytest.mark.parametrize("positions", ["relative", "rotary"])
def test_attention_between_equal_patches_depends_only_on_the_step(positions):
    vit = small_vit(positions=positions, cls_token=False)
    logits = vit.attention(torch.randn(1, 3, 8, 8).repeat(1, 1, 4, 5), [0])[0].log().view(2, 4, 5, 4, 5)
    to_step = lambda y, x: logits[:, y, x, y + 1, x + 2] - logits[:, y, x, y, x]  # noqa: E731
    assert_close(to_step(0, 0), to_step(2, 1), atol=1e-5, rtol=0)
    assert to_step(0, 0).abs().min() > 1e-4


@pytest.mark.parametrize("at, tables, additions", [("input", 1, 1), ("blocks", 3, 3), ("shared", 1, 3)])
def test_where_positions_are_added(at, tables, additions):
    vit = small_vit(positions_at=at, depth=3, layer_scale=True, cls_token=False)
    own = [parameter for name, parameter in vit.named_parameters() if "positions" in name]
    with torch.no_grad():
        for parameter in [
            *vit.patch_embed.parameters(),
            *(s for b in vit.blocks for s in (b.scale1, b.scale2)),
        ]:
            parameter.zero_()
        for table in own:
            table.fill_(1)
    seen = []
    vit.norm.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    vit(torch.randn(1, 3, 16, 24))
    assert len(own) == tables
    assert_close(seen[0], torch.full((1, 6, 32), float(additions)))


@given(st.integers(1, 5), st.integers(1, 5))
def test_an_axial_block_sees_its_row_or_its_column(rows, columns):
    vit, images = small_vit(axial=True, cls_token=False), torch.randn(1, 3, 8 * rows, 8 * columns)
    row, column = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).T
    for seen, line in zip(vit.attention(images, (0, 1)), (row, column)):
        assert torch.equal(seen[0, 0] > 0, line[:, None] == line)
    changed = images.clone()
    changed[..., :8, :8] += 1
    moved = (vit(changed, [0]).hidden[0] - vit(images, [0]).hidden[0])[0].abs().amax(1) > 1e-6
    assert torch.equal(moved, row == 0)


def test_a_window_keeps_the_relative_bias_of_global_attention():
    whole, images = small_vit(positions="relative"), torch.randn(1, 3, 40, 24)
    windowed = small_vit(positions="relative", window=2, global_blocks=(1,))
    windowed.load_state_dict(whole.state_dict())
    local = windowed.attention(images, [0])[0]
    assert_close(
        local, torch.nn.functional.normalize(whole.attention(images, [0])[0] * (local > 0), p=1, dim=-1)
    )


def test_attention_is_that_of_transformers():
    import transformers

    reference = transformers.AutoModel.from_pretrained("facebook/dinov2-small", attn_implementation="eager")
    images = torch.randn(2, 3, 56, 84)
    wanted = reference(images, output_attentions=True).attentions
    found = ViT.from_pretrained(speed="fast").attention(images[None], (0, -1))
    assert_close([maps[0] for maps in found], [wanted[0], wanted[-1]], atol=1e-4, rtol=0)


def test_a_hybrids_tokens_are_a_resnets_feature_map():
    import timm

    name, images = "resnet18.a1_in1k", torch.randn(1, 3, 48, 80)
    fields = dict(size="tiny", depth=1, stem="resnet18", stem_weights=f"timm/{name}")
    vit = ViTBackbone(None, vit=fields, frozen_blocks=1).train().vit
    wanted = timm.create_model(name, pretrained=True, features_only=True).eval()(images)[3]
    assert_close(vit.stem(images)[-1], wanted, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="is no resnet18"):
        vit.load_stem("timm/resnet50.a1_in1k")


@pytest.mark.parametrize("fields", VARIANTS, ids=str)
def test_every_variant_trains_at_any_size_and_is_stored(fields, tmp_path):
    small = dict(size="tiny", width=32, depth=2, heads=2, mlp_width=64, patch=8, grid=(3, 5))
    backbone = ViTBackbone(None, vit=small | fields, out_channels=8, conv_branch=None, with_cp=True)
    maps = backbone(torch.randn(2, 3, 45, 70))
    assert [tuple(level.shape[2:]) for level in maps] == [(12, 18), (6, 9), (3, 5), (2, 3)]
    sum(level[:, 0].sum() for level in maps).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in backbone.parameters())
    vit, images = backbone.vit.eval(), torch.randn(2, 3, 19, 30)
    vit.save_pretrained(tmp_path)
    extra = dict(extra=torch.randn(2, 2, 32), extra_mask=torch.tensor([[True, False]] * 2))
    with torch.no_grad():
        found = ViT.from_pretrained(tmp_path)(images, **extra).patches
    assert_close(found, vit(images, extra=extra["extra"][:, :1]).patches, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "fields, message",
    [
        ({"axial": True, "window": 2}, "either axial or window"),
        ({"stem": "resnet18", "patch": 14}, "its stride"),
        ({"positions": "rotary", "positions_at": "blocks"}, "leave positions_at out"),
    ],
)
def test_contradictions_are_refused(fields, message):
    with pytest.raises(InputError, match=message):
        small_vit(**fields)
