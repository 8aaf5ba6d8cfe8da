"""Rotary positions as other code stores them."""

import math

import torch
from einops import rearrange
from torch import Tensor

from ...errors import InputError
from ..positions import rotary_angles
from ..spec import ViTSpec
from .layout import Tensors


def pairs_to_halves(qkv: Tensor, heads: int) -> Tensor:
    """Reorder a qkv weight or bias: EVA-02 turns neighbouring channels together, and we a head's halves.

    Queries and keys get the same order, so their products stay the same.
    """
    q, k, v = qkv.chunk(3)
    q, k = (rearrange(x, "(h pair two) ... -> (h two pair) ...", h=heads, two=2) for x in (q, k))
    return torch.cat([q, k, v])


def heads_of_stored_rotations(tensors: Tensors, width: int) -> int | None:
    """The original DINOv3 stores a period for four channels of a head, and EVA-02 a cosine for each."""
    for name, channels, rank in (("periods", 4, 1), ("cosines", 1, 2)):
        if name in tensors and (count := tensors.peek(name, rank).shape[-1]):
            return width // (channels * count)
    return None


def check_stored_rotations(tensors: Tensors, spec: ViTSpec) -> None:
    """Take the stored tables, which we compute instead. They may be rounded to 16 bits."""
    head_width = spec.width // spec.heads
    if "periods" in tensors and spec.positions == "rotary":
        ours = spec.rotary_base ** (torch.arange(head_width // 4) / (head_width // 4))
        if not torch.allclose(tensors.take("periods", head_width // 4), ours, rtol=0.01):
            raise _other_rotations(tensors, "periods", f"rotary_base={spec.rotary_base}")
    if "cosines" in tensors and spec.rotary_span:
        side = math.isqrt(len(tensors.peek("cosines", 2)))
        stored = tensors.take("cosines", side * side, head_width)
        angles = rotary_angles(spec, (side, side), None, stored.device)
        assert angles is not None
        if not torch.allclose(stored[:, ::2], angles[0][0, spec.prefix_length :], atol=0.01):
            raise _other_rotations(tensors, "cosines", f"rotary_span={spec.rotary_span}")


def _other_rotations(tensors: Tensors, name: str, setting: str) -> InputError:
    return InputError(
        f"{tensors.source}: tensor {tensors.names[name]} holds other rotations than those of {setting}. "
        "Pass the value that the model was trained with."
    )
