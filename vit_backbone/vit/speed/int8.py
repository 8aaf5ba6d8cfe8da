"""Linear layers in 8-bit integers, for inference on x86 CPUs."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from ...internals import int8_linear, pack_int8_weight, tensor_stamp
from .cpu import X86

# By weight, and outside the model, because packed weights can be neither copied nor pickled.
_PACKED = WeakIdKeyDictionary()
is_allowed: ContextVar[bool] = ContextVar("int8", default=False)


@contextmanager
def allowed() -> Iterator[None]:
    """In this thread, the blocks may round to int8."""
    before = is_allowed.set(bool(levels()))
    try:
        yield
    finally:
        is_allowed.reset(before)


def _to_bytes(x: Tensor, top: int) -> Tensor:
    """Floats in 0..top as uint8. torch converts to a signed type several times as fast."""
    return x.to(torch.int8).view(torch.uint8) if top < 128 else x.to(torch.int16).to(torch.uint8)


@functools.cache
def levels() -> int:
    """The largest input that this machine multiplies without overflow, or 0 if it has no int8 kernel.

    Processors without VNNI add pairs of products in 16 bits, which 8-bit inputs overflow.
    """
    for top in (255, 127) if X86 else ():
        try:
            x, packed = _to_bytes(torch.full((64, 64), top), top), pack_int8_weight(torch.full((64, 64), 127))
            out = int8_linear(x, packed, torch.ones(64), None)
        except (AttributeError, RuntimeError):  # an older torch
            return 0
        if (out == 64 * 127 * top).all():
            return top
    return 0


def rounded(weight: Tensor, top: int = 127) -> tuple[Tensor, Tensor]:
    """Whole numbers, and a step for each output."""
    steps = weight.abs().amax(1).clamp(min=1e-20) / top
    return (weight / steps[:, None]).round(), steps


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """As `F.linear`. Each token has a range of its own, so nothing is clipped, and nothing is calibrated."""
    zero, (stamp, packed) = levels() // 2 + 1, _PACKED.get(weight, (None, ()))
    if stamp != tensor_stamp(weight):
        whole, steps = rounded(weight)
        packed = pack_int8_weight(whole), steps, -zero * whole.sum(1) * steps
        _PACKED[weight] = tensor_stamp(weight), packed
    rows = x.flatten(0, -2)
    step = torch.maximum(rows.amax(1), -rows.amin(1))[:, None] / (zero - 1) + 1e-20
    whole = _to_bytes(torch.addcmul(rows.new_tensor(zero + 0.5), rows, 1 / step), levels())
    out = int8_linear(whole, *packed)
    return torch.addcmul(bias, out, step, out=out).unflatten(0, x.shape[:-1])


def forget(model: nn.Module) -> None:
    """Drop the packed weights, before or after a change that `tensor_stamp` misses."""
    for weight in model.parameters() if _PACKED else ():
        _PACKED.pop(weight, None)
