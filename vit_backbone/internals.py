"""Every use of torch's private and experimental names. Check this file when torch changes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn

from .tensors import is_capturing


def tensor_stamp(tensor: Tensor) -> tuple[int, int]:
    """Changes when the tensor's memory is replaced or written in place, and reads no value.

    It misses writes through `.data`, by a fused optimiser, or to tensors made in inference mode.
    """
    return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version


def weights_stamp(model: nn.Module) -> list[tuple[int, int]]:
    return [tensor_stamp(tensor) for tensor in (*model.parameters(), *model.buffers())]


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def as_constant(value: Any) -> Any:
    """Make torch.compile treat a number as a constant, and compile again when it changes."""
    if not is_capturing() or torch.jit.is_tracing():
        return value
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    return guard_scalar(value)


def trace_with_values(function: Callable, *example: Tensor) -> fx.GraphModule:
    """A graph of the operations that `function` runs. Values that it reads become constants."""
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, _error_on_data_dependent_ops=False)(*example)


def pack_int8_weight(weight: Tensor) -> Tensor:
    usual_input = [512, weight.shape[1]]  # without a shape, oneDNN packs the weight again in every product
    return torch.ops.onednn.qlinear_prepack(weight.to(torch.int8), usual_input)


def int8_linear(x: Tensor, packed: Tensor, steps: Tensor, bias: Tensor | None) -> Tensor:
    """uint8 `x` times a packed weight in units of `steps`, as float32."""
    zeros = torch.zeros_like(steps, dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        x, 1.0, 0, packed, steps, zeros, bias, 1.0, 0, torch.float32, "none", [], ""
    )


def roi_align_backward(*arguments: Any) -> Tensor:
    """torchvision's public function would run the forward pass again."""
    return torch.ops.torchvision._roi_align_backward(*arguments)


def register_cpu_attention_flops(formula: Callable[..., int]) -> None:
    """Tell `FlopCounterMode` the cost of the fused CPU kernel, as a function of its arguments' shapes."""
    from torch.utils.flop_counter import register_flop_formula

    register_flop_formula(torch.ops.aten._scaled_dot_product_flash_attention_for_cpu)(formula)
