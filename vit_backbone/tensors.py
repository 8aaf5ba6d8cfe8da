"""Small helpers that keep tensor code right when it is traced, under autocast, or on a GPU."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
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
    return torch.autocast(device.type, enabled=False) if device.type != "meta" else nullcontext()


def cpu_autocast_enabled() -> bool:
    try:
        return torch.is_autocast_enabled("cpu")
    except TypeError:  # before torch 2.4
        return torch.is_autocast_cpu_enabled()


def widened(x: Tensor) -> Tensor:
    """In at least float32. Half precision cannot hold pixel coordinates."""
    return x if x.dtype == torch.float64 else x.float()


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Numbers or a tensor on `device`. Unlike `torch.tensor(..., device=...)`, it does not wait for a GPU."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(values, dtype=dtype)
    return tensor.to(device, dtype, non_blocking=tensor.device.type == "cpu")


def concatenate(pieces: list[Tensor], dim: int) -> Tensor:
    """`torch.cat`, which would copy a single piece."""
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim)
