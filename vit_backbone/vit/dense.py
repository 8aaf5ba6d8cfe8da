"""A linear layer that takes the quickest CPU kernel."""

import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn


def _is_intel() -> bool:
    try:
        with open("/proc/cpuinfo") as file:
            return "GenuineIntel" in file.read(200)
    except OSError:
        return "Intel" in platform.processor()


X86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_ONEDNN = X86 and not _is_intel()
_MIN_ROWS = 128  # below this, oneDNN's weight packing costs more than it saves


_exports = 0


@contextmanager
def capturing() -> Iterator[None]:
    """For a tracer that torch does not report."""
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


def fixed(value: Any) -> Any:
    """Make torch.compile treat a number as a constant, and compile again when it changes."""
    if not is_capturing() or torch.jit.is_tracing():
        return value
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    return guard_scalar(value)


def full_precision(device: torch.device) -> AbstractContextManager:
    return torch.autocast(device.type, enabled=False) if device.type != "meta" else nullcontext()


def cpu_autocast_enabled() -> bool:
    try:
        return torch.is_autocast_enabled("cpu")
    except TypeError:  # before torch 2.4
        return torch.is_autocast_cpu_enabled()


class Dense(nn.Linear):
    """`nn.Linear`, run as a 1x1 convolution on AMD processors.

    torch sends fp32 matrix products to MKL, which is the quickest on Intel's processors but slow on
    AMD's, and convolutions to oneDNN, which is quick on both.
    """

    def forward(self, x: Tensor) -> Tensor:
        if is_capturing() or not self._suits_onednn(x):
            return super().forward(x)
        pixels = x.reshape(1, 1, -1, self.in_features).permute(0, 3, 1, 2)
        kernel = self.weight[:, :, None, None]
        out = torch.mkldnn_convolution(pixels, kernel, self.bias, (0, 0), (1, 1), (1, 1), 1)
        return out.permute(0, 2, 3, 1).reshape(*x.shape[:-1], self.out_features)

    def _suits_onednn(self, x: Tensor) -> bool:
        return (
            _ONEDNN
            and x.device.type == "cpu"
            and x.dtype == self.weight.dtype == torch.float32
            and x.shape[-1] == self.in_features
            and x.numel() >= _MIN_ROWS * self.in_features
            and not cpu_autocast_enabled()
        )
