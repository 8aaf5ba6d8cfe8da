"""Linear layers and norms as graph nodes, in floats or in 8-bit integers."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .. import int8
from .package import Node, op

_HEADROOM = 1.5  # real images reach further than the calibration pattern


def constant(x: Tensor) -> Node:
    return op.constant(x.detach().contiguous().numpy())


def integers(*values: int) -> Node:
    return op.constant(np.array(values, np.int32))


def number(value: float) -> Node:
    return op.constant(np.float32(value))


class Affine(NamedTuple):
    """`weight @ x + bias`."""

    weight: Tensor
    bias: Tensor

    def after(self, norm: nn.Module) -> "Affine":
        """With a norm's own scale and shift folded in, so that it takes what `standardised` gives."""
        if not isinstance(norm, nn.LayerNorm):
            return self
        return Affine(self.weight * norm.weight, self.bias + self.weight @ norm.bias)

    def scaled(self, scale: Tensor | None) -> "Affine":
        return self if scale is None else Affine(self.weight * scale[:, None], self.bias * scale)

    def split(self, parts: int) -> list["Affine"]:
        return [Affine(*part) for part in zip(self.weight.chunk(parts), self.bias.chunk(parts))]


def standardised(x: Node, norm: nn.Module) -> Node:
    """A layer norm without its scale and shift."""
    return op.mvn(x, integers(-1), True, norm.eps, "inside_sqrt") if isinstance(norm, nn.LayerNorm) else x


def linear(x: Node, layer: Affine, parts: int, sample: Tensor | None) -> list[Node]:
    """The layer's output in equal parts. A `sample` [tokens, width] of its input makes it run in int8."""
    if sample is None:
        return [
            op.add(op.matmul(x, constant(weight), False, True), constant(bias[None, None]))
            for weight, bias in layer.split(parts)
        ]
    # The ranges are fixed, so that the rounding fuses into the operation that comes before it.
    centre, gain = sample.mean(0), int8.smoothing_gain(layer.weight, sample)
    low, high = (_HEADROOM * end for end in ((sample - centre) * gain).aminmax())
    step = ((high - low) / 255).clamp(min=1e-6) / gain
    lowest = centre + low / gain
    scaled = op.add(op.multiply(x, constant(1 / step[None, None])), constant((-lowest / step)[None, None]))
    whole = _bytes(scaled)
    return [_int8_product(whole, part, step, centre, lowest) for part in layer.split(parts)]


def _int8_product(whole: Node, layer: Affine, step: Tensor, centre: Tensor, lowest: Tensor) -> Node:
    """The layer's output for the input `lowest + step * whole`."""
    stored, weight = _int8_weight(layer.weight * step)
    # The output is exact for the mean input, whatever the rounding did to the weights.
    bias = layer.bias + layer.weight @ centre - weight @ ((centre - lowest) / step)
    return op.add(op.matmul(whole, stored, False, True), constant(bias[None, None]))


def int8_by_token(x: Node, layer: Affine, floor: float | None) -> Node:
    """For input with outlier tokens: each gets a range of its own. No input is below a known `floor`."""
    low = op.reduce_min(x, integers(2), True) if floor is None else number(floor)
    step = op.multiply(op.subtract(op.reduce_max(x, integers(2), True), low), number(1 / 255))
    step = op.maximum(step, number(1e-12))
    gain = op.divide(number(1), step)
    whole = _bytes(op.add(op.multiply(x, gain), op.multiply(op.negative(low), gain)))
    stored, weight = _int8_weight(layer.weight)
    shift = op.add(op.multiply(low, constant(weight.sum(1)[None, None])), constant(layer.bias[None, None]))
    return op.add(op.multiply(op.matmul(whole, stored, False, True), step), shift)


def _bytes(x: Node) -> Node:
    return op.fake_quantize(x, number(0), number(255), number(0), number(255), 256)


def _int8_weight(weight: Tensor) -> tuple[Node, Tensor]:
    """The weight stored in 8 bits with a step for each output, and the values that it then has."""
    top = 127 if int8.levels() == 255 else 63  # without VNNI, pairs of products must fit 16 bits
    steps = weight.abs().amax(1, keepdim=True).clamp(min=1e-20) / top
    rounded = (weight / steps).round()
    stored = op.multiply(op.convert(constant(rounded.to(torch.int8)), np.float32), constant(steps))
    return stored, rounded * steps


def activate(parts: list[Node], name: str) -> Node:
    if name == "swiglu":
        return op.multiply(op.swish(parts[0]), parts[1])
    if name == "quick_gelu":
        return op.swish(parts[0], number(1.702))
    return op.gelu(parts[0], "tanh" if name == "gelu_tanh" else "erf")
