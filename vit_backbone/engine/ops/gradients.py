"""Backward kernels by differentiating the forward ones."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def add_gradients(
    forward: Callable[..., Tensor], inputs: Sequence[Tensor], grad_output: Tensor, into: Sequence[Tensor]
) -> None:
    with torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        output = forward(*leaves)
        gradients = torch.autograd.grad(output, leaves, grad_output.to(output.dtype))
    for target, gradient in zip(into, gradients, strict=True):
        target.add_(gradient)
