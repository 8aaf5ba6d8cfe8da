"""Measuring time, peak memory and the machine's matrix-multiply rate."""

import contextlib
import ctypes
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from ...vit.speed.linear import QuickLinear

T = TypeVar("T")


def timed(run: Callable[[], T], device: torch.device) -> tuple[T, float]:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda _: None
    wait(device)
    start = time.perf_counter()
    result = run()
    wait(device)
    return result, time.perf_counter() - start


def _status(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(found[1]) if found else 0


def _resident() -> int:
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
        return _status("VmRSS")
    return 0


def watch_memory(device: torch.device) -> Callable[[], float | None]:
    """Returns a function that gives the peak of the bytes taken since now. On a CPU it needs glibc."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        held = torch.cuda.memory_allocated(device)
        return lambda: torch.cuda.max_memory_allocated(device) - held
    with contextlib.suppress(OSError):
        if held := _resident():
            Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
            return lambda: _status("VmHWM") - held
    return lambda: None


def memory_kept(run: Callable[[], object]) -> int:
    """The bytes that the process still holds after `run`, and did not before. It needs glibc."""
    before = _resident()
    run()
    return _resident() - before


def matmul_rate(like: Tensor) -> float:
    """The best floating-point operations a second of a large product, in this dtype and on this device."""
    side = 8192 if like.is_cuda else 1536
    layer, x = QuickLinear(side, side).to(like), torch.randn(side, side).to(like)
    kernels = (lambda: layer(x), lambda: F.linear(x, layer.weight))
    return 2 * side**3 / min(timed(kernel, like.device)[1] for kernel in kernels * 6)
