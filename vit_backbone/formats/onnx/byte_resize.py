"""torch's antialiased resize of uint8 images, in operators that ONNX and TensorRT have."""

import math

import numpy as np
import torch
from torch import Tensor

_WEIGHT_BITS, _MOST_BITS = 15, 22  # torch keeps the weights in int16, at as many fractional bits as fit


def resize_bytes(image: Tensor, size: tuple[int, int]) -> Tensor:
    """[3, H, W] to int32 [3, *size]. It rounds as torch does, since one grey level can move a far box."""
    image = image.int()
    for axis in (2, 1):
        if (old := image.shape[axis]) != (new := size[axis - 1]):
            taps, weights, scale = _kernel(old, new)
            near = image.index_select(axis, taps.flatten()).unflatten(axis, taps.shape)
            total = (near * (weights[..., None] if axis == 1 else weights)).sum(axis + 1, dtype=torch.int32)
            image = torch.div(total + scale // 2, scale, rounding_mode="trunc").clamp(max=255)
    return image


def _kernel(old: int, new: int) -> tuple[Tensor, Tensor, int]:
    """The pixels [new, taps] that each new one reads, their whole-number weights, and their scale."""
    step = old / new
    reach = max(step, 1.0)
    centres = (np.arange(new)[:, None] + 0.5) * step - 0.5
    taps = np.floor(centres - reach) + np.arange(1, math.ceil(2 * reach) + 1)
    weights = (1 - np.abs(taps - centres) / reach).clip(0) * (taps >= 0) * (taps < old)
    weights /= weights.sum(1, keepdims=True)
    fitting = (bits for bits in range(_MOST_BITS + 1) if int(0.5 + weights.max() * 2**bits) < 2**_WEIGHT_BITS)
    scale = 2 ** max(fitting)
    return (
        torch.tensor(taps.clip(0, old - 1)).long(),
        torch.tensor(np.floor(weights * scale + 0.5)).int(),
        scale,
    )
