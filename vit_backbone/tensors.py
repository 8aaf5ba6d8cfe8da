"""Small helpers that keep tensor code right when it is traced, under autocast, or on a GPU."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_exports = 0


@contextmanager
def capturing() -> Iterator[None]:
    """Makes `is_capturing` true for a tracer that torch does not report."""
    global _exports
    _exports += 1
    try:
        yield
    finally:
        _exports -= 1


def is_capturing() -> bool:
    """Whether the code is being traced, exported or compiled rather than run."""
    compiling = getattr(torch.compiler, "is_compiling", bool)  # absent before torch 2.3
    return _exports > 0 or torch.jit.is_tracing() or compiling()


def full_precision(device: torch.device) -> AbstractContextManager:
    """Turns autocast off."""
    has_none = device.type == "meta" or (device.type == "mps" and torch.__version__ < "2.5")
    return nullcontext() if has_none else torch.autocast(device.type, enabled=False)


def cpu_autocast_enabled() -> bool:
    try:
        return torch.is_autocast_enabled("cpu")
    except TypeError:  # before torch 2.4
        return torch.is_autocast_cpu_enabled()


def widened(x: Tensor) -> Tensor:
    """In at least float32. Half precision cannot hold pixel coordinates."""
    return x if x.dtype == torch.float64 else x.float()


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Numbers or a tensor on `device`. Unlike `torch.tensor(..., device=...)`, it does not wait for CUDA.

    Apple's MPS has no float64, so it gets float32. It must be waited for: it reads the source after `to` has
    returned, when that may have been freed.
    """
    tensor = values if isinstance(values, Tensor) else torch.tensor(values, dtype=dtype)
    kind = torch.device(device).type
    if kind == "mps" and (dtype or tensor.dtype) == torch.float64:
        dtype = torch.float32
    return tensor.to(device, dtype, non_blocking=tensor.device.type == "cpu" and kind == "cuda")


def concatenate(pieces: list[Tensor], dim: int) -> Tensor:
    """`torch.cat`, which would copy a single piece."""
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim)


def resize_smoothly(images: Tensor, size: Sequence[int], factor: float | None = None) -> Tensor:
    """An antialiased bilinear resize of [batch, channels, H, W].

    TensorRT has no such operator, so a graph of floats gathers and weights the pixels itself. Where the sizes
    are free, it needs the `factor` by which they shrink.
    """
    if not (is_capturing() and images.is_floating_point()):
        return F.interpolate(images, list(size), mode="bilinear", antialias=True)
    for axis, new in zip((2, 3), size):
        step = factor or images.shape[axis] / new
        reach = max(step, 1.0)
        centres = (torch.arange(new, device=images.device)[:, None] + 0.5) * step - 0.5
        taps = (centres - reach).floor() + torch.arange(1, math.ceil(2 * reach) + 1, device=images.device)
        inside = taps.clamp(min=0).clamp(max=images.shape[axis] - 1)
        weights = (1 - (taps - centres).abs() / reach).clamp(min=0) * (taps == inside)
        weights = (weights / weights.sum(1, keepdim=True)).to(images.dtype)[(..., None) if axis == 2 else ...]
        images = (
            images.index_select(axis, inside.long().flatten()).unflatten(axis, taps.shape) * weights
        ).sum(axis + 1)
    return images
