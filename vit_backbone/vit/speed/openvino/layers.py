"""Linear layers and activations as graph nodes, in floats or in 8-bit integers."""

import numpy as np
import torch
from torch import Tensor, nn

from .. import int8
from .package import Node, op


def constant(x: Tensor) -> Node:
    """It shares the tensor's memory."""
    return op.constant(x.detach().contiguous().numpy(), shared_memory=True)


def integers(*values: int) -> Node:
    return op.constant(np.array(values, np.int32))


def number(value: float) -> Node:
    return op.constant(np.float32(value))


def linear(
    x: Node, norm: nn.Module, layer: nn.Linear, scale: Tensor | None, parts: int, in_int8: bool
) -> list:
    """`scale * layer(norm(x))` in equal parts."""
    if isinstance(norm, nn.LayerNorm):
        x = op.mvn(x, integers(-1), True, norm.eps, "inside_sqrt")
        x = op.add(op.multiply(x, constant(norm.weight[None, None])), constant(norm.bias[None, None]))
    if in_int8:  # each token has a range of its own
        reach = op.maximum(
            op.reduce_max(x, integers(2), True), op.negative(op.reduce_min(x, integers(2), True))
        )
        step = op.multiply(op.maximum(reach, number(1e-12)), number(1 / 127))
        ends = number(-128), number(127)
        x = op.fake_quantize(op.multiply(x, op.divide(number(1), step)), *ends, *ends, 256)
    outputs = []
    for own_weight, own_bias in zip(layer.weight.chunk(parts), layer.bias.chunk(parts)):
        out = op.matmul(x, (_int8_weight if in_int8 else constant)(own_weight), False, True)
        outputs.append(op.add(op.multiply(out, step) if in_int8 else out, constant(own_bias[None, None])))
    return outputs if scale is None else [op.multiply(out, constant(scale[None, None])) for out in outputs]


def _int8_weight(weight: Tensor) -> Node:
    whole, steps = int8.rounded(weight, 127 if int8.levels() == 255 else 63)
    return op.multiply(op.convert(constant(whole.to(torch.int8)), np.float32), constant(steps[:, None]))


def activate(parts: list[Node], name: str) -> Node:
    if name == "swiglu":
        return op.multiply(op.swish(parts[0]), parts[1])
    if name == "quick_gelu":
        return op.swish(parts[0], number(1.702))
    return op.gelu(parts[0], "tanh" if name == "gelu_tanh" else "erf")
