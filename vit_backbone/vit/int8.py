"""The blocks' linear layers in 8-bit integers, for inference on x86 CPUs."""

import functools
from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .block import Block, Layers, activate
from .dense import X86
from .layout import Layout

_GELU = {"gelu": "none", "gelu_tanh": "tanh"}  # the activations that oneDNN fuses
# Kept outside the model, because packed weights can be neither copied nor pickled.
_CACHE: WeakKeyDictionary[nn.Module, tuple[list, list[Layers | None]]] = WeakKeyDictionary()


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.onednn.qlinear_prepack(weight.to(torch.int8), None)


def _product(
    x: Tensor, step: float, packed: Tensor, steps: Tensor, bias: Tensor | None, gelu: str | None = None
) -> Tensor:
    zeros = torch.zeros_like(steps, dtype=torch.long)
    after: tuple = ("gelu", [], gelu) if gelu else ("none", [], "")
    whole = x.to(torch.int16).to(torch.uint8)  # torch converts three times as fast in these two steps
    return torch.ops.onednn.qlinear_pointwise(
        whole, step, 0, packed, steps, zeros, bias, 1.0, 0, torch.float32, *after
    )


@functools.cache
def levels() -> int:
    """The largest input that this machine multiplies without overflow, or 0 if it has no int8 kernel.

    Processors without VNNI add pairs of products in 16 bits, which 8-bit inputs overflow.
    """
    for top in (255, 127) if X86 else ():
        try:
            packed = _pack(torch.full((64, 64), 127))
            out = _product(torch.full((64, 64), top), 1.0, packed, torch.ones(64), None, "none")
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


class _Rounded:
    """Weights in int8, with a step for each output."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.steps = weight.abs().amax(1).clamp(min=1e-20) / 127
        whole = (weight / self.steps[:, None]).round()
        self.packed, self.sums, self.bias = _pack(whole), whole.sum(1) * self.steps, bias


class AfterNorm(_Rounded):
    """For normalised input, which has outlier channels but no outlier tokens.

    The channels are centred, and scaled half-way into the weights (SmoothQuant, Xiao et al., 2023), by
    the statistics of a `sample`. The range is measured on each input, so nothing is ever clipped.
    """

    def __init__(self, layer: nn.Linear, sample: Tensor, activation: str = "") -> None:
        centre, spread, reach = sample.mean((0, 1)), sample.std((0, 1)), layer.weight.norm(dim=0)
        self.gain = ((reach + 0.01 * reach.mean() + 1e-12) / (spread + 0.01 * spread.mean() + 1e-12)).sqrt()
        self.shift, self.activation = -centre * self.gain, activation
        super().__init__(layer.weight / self.gain, layer.bias + layer.weight @ centre)

    def __call__(self, x: Tensor) -> Tensor:
        rows, gelu = x.flatten(0, 1), _GELU.get(self.activation)
        low = float(torch.addcmul(self.shift, rows.amin(0), self.gain).min())
        step = (float(torch.addcmul(self.shift, rows.amax(0), self.gain).max()) - low) / levels() + 1e-20
        torch.addcmul((self.shift - low) / step + 0.5, rows, self.gain / step, out=rows)
        out = _product(rows, step, self.packed, self.steps, self.bias + low * self.sums, gelu)
        return (activate(out, self.activation) if self.activation and not gelu else out).unflatten(
            0, x.shape[:2]
        )


class ByToken(_Rounded):
    """For input with outlier tokens: each token gets a range of its own."""

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, 1)
        low = rows.amin(1, keepdim=True)
        step = (rows.amax(1, keepdim=True) - low) / levels() + 1e-20
        out = _product(rows.sub_(low - step / 2).mul_(1 / step), 1.0, self.packed, self.steps, None)
        return out.mul_(step).addcmul_(low, self.sums).add_(self.bias).unflatten(0, x.shape[:2])


def _convert(block: Block, x: Tensor, layout: Layout) -> tuple[Layers, Tensor]:
    """A block's int8 layers, which overwrite their inputs, and its exact output for `x`."""
    exact, seen = block.layers(), []

    def hidden(inputs: Tensor) -> Tensor:
        seen.append(inputs)
        return exact.hidden(inputs)

    out = block(x, layout, exact._replace(hidden=hidden))
    layers = Layers(
        qkv=AfterNorm(block.qkv, block.norm1(x)),
        proj=ByToken(block.proj.weight, block.proj.bias.detach()),
        hidden=AfterNorm(block.fc1, seen[0], block.activation),
        fc2=ByToken(block.fc2.weight, block.fc2.bias.detach()),
    )
    return layers, out


def int8_layers(
    blocks: nn.ModuleList, sample: Callable[[], tuple[Tensor, Layout]]
) -> Sequence[Layers | None]:
    """Each block's layers, made again when a weight has changed. `sample` gives the first block's input."""
    key = [(p.data_ptr(), 0 if p.is_inference() else p._version) for p in blocks.parameters()]
    if blocks not in _CACHE or _CACHE[blocks][0] != key:
        # Where an image is flat, the first block's MLP works on differences that 8 bits round away.
        x, layout = sample()
        x = blocks[0](x, layout)
        converted: list[Layers | None] = [None]
        for block in list(blocks)[1:]:
            assert isinstance(block, Block)
            layers, x = _convert(block, x, layout)
            converted.append(layers)
        _CACHE[blocks] = key, converted
    return _CACHE[blocks][1]


def forget(blocks: nn.ModuleList) -> None:
    _CACHE.pop(blocks, None)
