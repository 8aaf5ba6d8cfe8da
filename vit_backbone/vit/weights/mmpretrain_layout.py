"""Checkpoints of mmpretrain's VisionTransformer."""

from typing import Any

from .layout import Description, Layout, Tensors, require_family
from .sources import Checkpoint


def describe(checkpoint: Checkpoint, tensors: Tensors, family: str | None, _: dict[str, Any]) -> Description:
    """These files have no config. mmpretrain publishes layer scales only with DINOv2."""
    guess = "dinov2" if tensors.in_blocks("scale1") else None
    return Description(require_family(family or guess, checkpoint.name))


LAYOUT = Layout(
    anchor=r"patch_embed\.projection\.weight",
    block=r"layers\.(\d+)\.",
    top={
        r"patch_embed\.projection": "patch_embed",
        r"cls_token": "cls",
        r"dist_token": "distillation",
        r"pos_embed": "positions",
        r"pre_norm": "input_norm",
        r"ln1": "norm",
    },
    inner={
        r"ln1": "norm1",
        r"ln2": "norm2",
        r"attn\.qkv": "qkv",
        r"attn\.proj": "proj",
        r"ffn\.(layers\.0\.0|w12)": "fc1",
        r"ffn\.(layers\.1|w3)": "fc2",
        r"attn\.gamma1\.weight": "scale1",
        r"ffn\.gamma2\.weight": "scale2",
    },
    heads=r"mask_token$",
    describe=describe,
)
