"""A linear layer that takes the quickest CPU kernel."""

import torch
from torch import Tensor, nn

_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in (
    "AVX2",
    "AVX512",
)
_MIN_ROWS = 128  # below this, oneDNN's weight packing costs more than it saves


def is_capturing() -> bool:
    """Whether the code is being traced, exported or compiled rather than run."""
    compiling = getattr(torch.compiler, "is_compiling", bool)  # absent before torch 2.3
    return torch.jit.is_tracing() or compiling()


def cpu_autocast_enabled() -> bool:
    try:
        return torch.is_autocast_enabled("cpu")
    except TypeError:  # before torch 2.4
        return torch.is_autocast_cpu_enabled()


class Dense(nn.Linear):
    """`nn.Linear`, run as a 1x1 convolution on x86 CPUs.

    torch sends fp32 matrix products to MKL, which is slow on AMD processors and leaves their AVX-512
    unused, and convolutions to oneDNN, which is not.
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
