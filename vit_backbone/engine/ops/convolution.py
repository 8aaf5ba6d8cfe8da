"""Deformable and masked convolutions. Parameters that start with `_` are mmcv's scratch buffers."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import deform_conv2d

from .gradients import add_gradients

__all__ = [
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "masked_col2im_forward",
    "masked_im2col_forward",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
]


def _convolve(x: Tensor, offset: Tensor, weight: Tensor, *options: Any) -> Tensor:
    """torchvision's kernel crashes the process on a NaN offset, which a diverging model makes."""
    out = deform_conv2d(x, offset.nan_to_num(0, 0, 0), weight, None, *options)
    return torch.where(offset.isfinite().all(1, keepdim=True), out, torch.nan)


def _deform(x: Tensor, weight: Tensor, offset: Tensor, o: dict[str, Any]) -> Tensor:
    steps = (o["dH"], o["dW"]), (o["padH"], o["padW"]), (o["dilationH"], o["dilationW"])
    return _convolve(x, offset, weight, *steps)


def deform_conv_forward(
    x: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *_buffers: Tensor, **options: Any
) -> None:
    output.copy_(_deform(x, weight, offset, options))


def deform_conv_backward_input(
    x: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_x: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    _columns: Tensor,
    **options: Any,
) -> None:
    add_gradients(
        lambda a, b: _deform(a, weight, b, options), [x, offset], grad_output, [grad_x, grad_offset]
    )


def deform_conv_backward_parameters(
    x: Tensor, offset: Tensor, grad_output: Tensor, grad_weight: Tensor, *_buffers: Tensor, **options: Any
) -> None:
    # The output is linear in the weight, so any tensor of its shape gives the same gradient.
    add_gradients(
        lambda w: _deform(x, w, offset, options) * options["scale"], [grad_weight], grad_output, [grad_weight]
    )


def _modulated(x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, o: dict[str, Any]) -> Tensor:
    stride, padding, dilation = ((o[f"{name}_h"], o[f"{name}_w"]) for name in ("stride", "pad", "dilation"))
    h, w = (
        (x.shape[2 + i] + 2 * padding[i] - dilation[i] * (weight.shape[2 + i] - 1) - 1) // stride[i] + 1
        for i in (0, 1)
    )
    # DyHead passes offsets and masks larger than the output. mmcv's kernel reads each sample's first values.
    offset, mask = (t.flatten(1)[:, : t.shape[1] * h * w].unflatten(1, (-1, h, w)) for t in (offset, mask))
    return _convolve(x, offset, weight, stride, padding, dilation, mask)


def modulated_deform_conv_forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    _ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    _columns: Tensor,
    **options: Any,
) -> None:
    output.copy_(_modulated(x, weight, offset, mask, options))
    if options["with_bias"]:
        output += bias[:, None, None]


def modulated_deform_conv_backward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    _ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    _columns: Tensor,
    *gradients: Tensor,
    **options: Any,
) -> None:
    grad_x, grad_weight, grad_bias, grad_offset, grad_mask, grad_output = gradients
    add_gradients(
        lambda a, b, c, d: _modulated(a, b, c, d, options),
        [x, weight, offset, mask],
        grad_output,
        [grad_x, grad_weight, grad_offset, grad_mask],
    )
    if options["with_bias"]:
        grad_bias += grad_output.sum((0, 2, 3))


def masked_im2col_forward(x: Tensor, rows: Tensor, columns: Tensor, output: Tensor, **options: int) -> None:
    kernel, padding = (options["kernel_h"], options["kernel_w"]), (options["pad_h"], options["pad_w"])
    width = x.shape[3] + 2 * padding[1] - kernel[1] + 1
    output.copy_(F.unfold(x, kernel, padding=padding)[0][:, rows * width + columns])


def masked_col2im_forward(values: Tensor, rows: Tensor, columns: Tensor, output: Tensor, **_: int) -> None:
    output[0, :, rows, columns] = values
