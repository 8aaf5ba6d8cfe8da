"""A linear layer that takes the quickest CPU kernel."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from ...tensors import cpu_autocast_enabled, is_capturing
from . import cpu

Kernels = Mapping[nn.Module, Callable[[Tensor], Tensor]]


PREFER_ONEDNN = cpu.X86 and not cpu.INTEL
_MIN_ROWS = 128  # below this, oneDNN's weight packing costs more than it saves
_kernels: ContextVar[Kernels | None] = ContextVar("kernels", default=None)


@contextmanager
def using_kernels(kernels: Kernels) -> Iterator[None]:
    """In this thread, each layer in `kernels` computes its output with that function.

    The layers are still called as modules, so their hooks and whatever wraps them keep working.
    """
    before = _kernels.set(kernels)
    try:
        yield
    finally:
        _kernels.reset(before)


class QuickLinear(nn.Linear):
    """`nn.Linear`, run as a 1x1 convolution on AMD processors.

    torch sends fp32 matrix products to MKL, which is the quickest on Intel's processors but slow on
    AMD's, and convolutions to oneDNN, which is quick on both.
    """

    def forward(self, x: Tensor) -> Tensor:
        if is_capturing():
            return super().forward(x)
        if (kernels := _kernels.get()) and self in kernels:
            return kernels[self](x)
        if not self._suits_onednn(x):
            return super().forward(x)
        pixels = x.reshape(1, 1, -1, self.in_features).permute(0, 3, 1, 2)
        kernel = self.weight[:, :, None, None]
        out = torch.mkldnn_convolution(pixels, kernel, self.bias, (0, 0), (1, 1), (1, 1), 1)
        return out.permute(0, 2, 3, 1).reshape(*x.shape[:-1], self.out_features)

    def _suits_onednn(self, x: Tensor) -> bool:
        return (
            PREFER_ONEDNN
            and x.device.type == "cpu"
            and type(self.weight) is nn.Parameter
            and x.dtype == self.weight.dtype == torch.float32
            and x.shape[-1] == self.in_features
            and x.numel() >= _MIN_ROWS * self.in_features
            and not cpu_autocast_enabled()
        )
