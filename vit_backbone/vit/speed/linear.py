"""Sending a linear layer's product to the quickest CPU kernel."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...tensors import cpu_autocast_enabled, is_capturing
from . import cpu, int8

PREFER_ONEDNN = cpu.X86 and not cpu.INTEL
_MIN_ROWS = 128  # below this, oneDNN's weight packing costs more than it saves


def quick_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`, run as a 1x1 convolution on AMD processors.

    torch sends fp32 matrix products to MKL, which is the quickest on Intel's processors but half as quick on
    AMD's, and convolutions to oneDNN, which is quick on both.
    """
    if is_capturing() or not (
        PREFER_ONEDNN
        and x.device.type == "cpu"
        and type(weight) in (nn.Parameter, Tensor)
        and x.dtype == weight.dtype == torch.float32
        and x.shape[-1:] == weight.shape[1:]
        and x.numel() >= _MIN_ROWS * x.shape[-1]
        and not cpu_autocast_enabled()
    ):
        return F.linear(x, weight, bias)
    pixels = x.reshape(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
    out = torch.mkldnn_convolution(pixels, weight[:, :, None, None], bias, (0, 0), (1, 1), (1, 1), 1)
    return out.permute(0, 2, 3, 1).reshape(*x.shape[:-1], len(weight))


class QuickLinear(nn.Linear):
    """For the layers of necks and heads."""

    def forward(self, x: Tensor) -> Tensor:
        return quick_linear(x, self.weight, self.bias)


def quick_layers(x: Tensor, in_int8: nn.Module | None = None) -> AbstractContextManager:
    """In this thread, every `nn.Linear` runs by `quick_linear`, or in int8 if it is part of `in_int8`.

    The layers are still called as modules, so their hooks and whatever wraps them keep working.
    """
    if (
        is_capturing()
        or cpu_autocast_enabled()
        or not (x.device.type == "cpu" and (in_int8 or PREFER_ONEDNN))
    ):
        return nullcontext()
    return _QuickLayers(set(map(id, in_int8.parameters() if in_int8 else ())))


class _QuickLayers(TorchFunctionMode):
    def __init__(self, in_int8: set[int]) -> None:
        super().__init__()
        self.in_int8 = in_int8

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and len(args) == 3 and type(args[1]) is nn.Parameter:
            func = int8.linear if self.in_int8 >= {id(args[1]), id(args[2])} else quick_linear
        return func(*args, **kwargs or {})
