"""The blocks' linear layers in 8-bit integers, for inference on x86 CPUs."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...internals import int8_linear, pack_int8_weight, weights_stamp
from ..encoder import Encoder
from .cpu import X86
from .linear import Kernels, QuickLinear, using_kernels

# Kept outside the model, because packed weights can be neither copied nor pickled.
_CACHE: WeakKeyDictionary[nn.Module, tuple[list, Kernels]] = WeakKeyDictionary()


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
            packed = pack_int8_weight(torch.full((64, 64), 127))
            out = int8_linear(_to_bytes(torch.full((64, 64), top), top), 1.0, packed, torch.ones(64), None)
        except (AttributeError, RuntimeError):  # an older torch
            return 0
        if (out == 64 * 127 * top).all():
            return top
    return 0


def calibration_image(side: int) -> Tensor:
    """Seeded blotches of several sizes. They show which channels are large as well as photographs do."""
    generator = torch.Generator().manual_seed(0)
    layers = ((3, "bicubic"), (7, "nearest"), (20, "bicubic"), (64, "nearest"))
    noise = [(torch.randn(1, 3, cells, cells, generator=generator), mode) for cells, mode in layers]
    return torch.stack([F.interpolate(layer, side, mode=mode) for layer, mode in noise]).sum(0) / 2


def smoothing_gain(weight: Tensor, sample: Tensor) -> Tensor:
    """What scales each input channel half-way into the weights (SmoothQuant, Xiao et al., 2023)."""
    spread, reach = sample.std(0), weight.norm(dim=0)
    return ((reach + 0.01 * reach.mean() + 1e-12) / (spread + 0.01 * spread.mean() + 1e-12)).sqrt()


class _Int8Weights:
    """Weights in int8, with a step for each output."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.steps = weight.abs().amax(1).clamp(min=1e-20) / 127
        whole = (weight / self.steps[:, None]).round()
        self.packed, self.sums, self.bias = pack_int8_weight(whole), whole.sum(1) * self.steps, bias


class PerTensor(_Int8Weights):
    """For normalised input, which has outlier channels but no outlier tokens.

    The channels are centred and smoothed by the statistics of a `sample`. The range is measured on each
    input, so nothing is ever clipped.
    """

    def __init__(self, weight: Tensor, bias: Tensor, sample: Tensor) -> None:
        centre, self.gain = sample.mean(0), smoothing_gain(weight, sample)
        self.shift = -centre * self.gain
        super().__init__(weight / self.gain, bias + weight @ centre)

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        low = float(torch.addcmul(self.shift, rows.amin(0), self.gain).min())
        step = (float(torch.addcmul(self.shift, rows.amax(0), self.gain).max()) - low) / levels() + 1e-20
        whole = _to_bytes(torch.addcmul((self.shift - low) / step + 0.5, rows, self.gain / step), levels())
        out = int8_linear(whole, step, self.packed, self.steps, self.bias + low * self.sums)
        return out.unflatten(0, x.shape[:-1])


class PerToken(_Int8Weights):
    """For input with outlier tokens: each token gets a range of its own."""

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        low = rows.amin(1, keepdim=True)
        step = (rows.amax(1, keepdim=True) - low) / levels() + 1e-20
        whole = _to_bytes((rows - (low - step / 2)).mul_(1 / step), levels())
        out = int8_linear(whole, 1.0, self.packed, self.steps, None)
        return out.mul_(step).addcmul_(low, self.sums).add_(self.bias).unflatten(0, x.shape[:-1])


def _plain_layers(vit: Encoder) -> dict[nn.Module, bool]:
    """The layers whose output is known to be `weight @ x + bias`, and whether each follows a norm.

    Any other kind of layer keeps running as it is. The first block stays in float32: where an image is
    flat, its MLP works on differences that 8 bits round away.
    """
    return {
        layer: name.split(".")[0] in ("qkv", "fc1")
        for block in list(vit.blocks)[1:]
        for name, layer in block.named_modules()
        if type(layer) is QuickLinear and type(layer.weight) is type(layer.bias) is nn.Parameter
    }


def _record_inputs(vit: Encoder, layers: Iterable[nn.Module], stop: int) -> dict[nn.Module, Tensor]:
    """What each of the layers receives, [tokens, width], when the blocks before `stop` see the pattern."""
    samples: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def record(layer: nn.Linear, x: Tensor) -> Tensor:
        samples[layer].append(x.flatten(0, -2))
        return F.linear(x, layer.weight, layer.bias)

    with using_kernels({layer: functools.partial(record, layer) for layer in layers}):  # type: ignore[arg-type]
        x, context = vit.embed(calibration_image(16 * vit.spec.patch))
        for block in list(vit.blocks)[:stop]:
            x = block.forward(x, context)  # not a call that its hooks should see
    return {layer: torch.cat(seen) for layer, seen in samples.items()}


def sample_inputs(vit: Encoder, start: int, stop: int) -> dict[nn.Module, Tensor]:
    """Samples for the layers of some blocks that can take a fixed range, which would clip fc2's outliers."""
    blocks = list(vit.blocks)[max(start, 1) : stop]
    layers = [block.get_submodule(name) for block in blocks for name in ("qkv", "proj", "fc1")]
    return _record_inputs(vit, layers, stop)


def _quantise(vit: Encoder, layers: dict[nn.Module, bool]) -> Kernels:
    samples = _record_inputs(vit, [layer for layer in layers if layers[layer]], vit.spec.depth)
    kernels: dict[nn.Module, Callable[[Tensor], Tensor]] = {}
    for layer in layers:
        weight, bias = layer.get_parameter("weight").detach(), layer.get_parameter("bias").detach()
        seen = samples.get(layer)
        kernels[layer] = PerToken(weight, bias) if seen is None else PerTensor(weight, bias, seen)
    return kernels


def kernels_for(vit: Encoder) -> Kernels:
    """An int8 kernel for each plain linear layer. They are made again when a layer or a weight changes."""
    if not levels():
        return {}
    layers = _plain_layers(vit)
    stamp, cached = [*layers, *weights_stamp(vit.blocks)], _CACHE.get(vit)
    if cached is None or cached[0] != stamp:
        cached = _CACHE[vit] = stamp, _quantise(vit, layers)
    return cached[1]


def forget(vit: Encoder) -> None:
    """Drop the kernels, after or before a change of weights that `weights_stamp` misses."""
    _CACHE.pop(vit, None)
