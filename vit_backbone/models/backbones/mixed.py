"""Maps that are rectified mixes of pretrained features, so that a detector has useful input at once."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...vit.images import grid_of, pad_to_multiple, region_mask
from ...vit.speed.linear import QuickLinear
from .padding import cells, fill_padding, resize_cells

_THRESHOLD = 0.4  # standard deviations of the mix, which a third of its values exceed
_QUIET = 0.05  # of the mean variance: a channel that is quieter than this is not amplified further
_START_MASS = 1e-7  # how much the statistics of a new layer count, beside those of a trained one


class Standardize(nn.Module):
    """Centres and scales each channel by its statistics over all training steps so far.

    On one dataset, most of a pretrained feature is the same in every cell, and a detector is slow to
    learn from the little that varies. Unlike batch norm, this works with one image a step.

    Args:
        channels: Of the input.
        std: The standard deviation that each channel gets.
        as_parameters: Hold the statistics as frozen parameters, since a mean teacher copies no buffers.
            They are then stored times `mass`, which is next to 0 in a new layer and 1 in a trained one.
            So the teacher's slow average is right from its first step, as Adam's corrected moments are.
    """

    mean: Tensor
    variance: Tensor
    mass: Tensor | None
    steps: Tensor

    def __init__(self, channels: int, std: float = 0.5, as_parameters: bool = False) -> None:
        super().__init__()
        self.std = std
        starts = {"mean": torch.zeros(channels), "variance": torch.ones(channels), "mass": torch.ones(1)}
        for name, start in starts.items():
            if as_parameters:
                self.register_parameter(name, nn.Parameter(_START_MASS * start, requires_grad=False))
            else:
                self.register_buffer(name, None if name == "mass" else start)
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any, **kwargs: Any) -> None:
        if self.mass is not None and prefix + "mean" in state_dict:  # buffers are stored as they are
            state_dict.setdefault(prefix + "mass", torch.ones(1))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _value(self, statistic: Tensor) -> Tensor:
        return statistic if self.mass is None else statistic.detach() / self.mass.detach()

    @property
    def scale(self) -> Tensor:
        variance = self._value(self.variance)
        return self.std * (variance + _QUIET * variance.mean() + 1e-4).rsqrt()

    def forward(self, x: Tensor, real: Tensor | None = None) -> Tensor:
        """`x` is [batch, rows, columns, channels], and `real` [batch, rows, columns] leaves out padding."""
        if self.training:
            self._update(x.detach().to(self.mean), real)
        return (x - self._value(self.mean)).mul_(self.scale)

    @torch.no_grad()
    def _update(self, x: Tensor, real: Tensor | None) -> None:
        def average(values: Tensor) -> Tensor:
            return (
                values.mean((0, 1, 2))
                if real is None
                else (values * real[..., None]).sum((0, 1, 2)) / real.sum()
            )

        def move(statistic: Tensor, value: Tensor) -> None:  # a step that overflowed in float16 is left out
            statistic.lerp_(value.where(value.isfinite(), statistic), self.steps.to(x.dtype).reciprocal())

        if self.mass is not None:
            for statistic in (self.mean, self.variance):
                statistic.div_(self.mass)
            self.mass.fill_(1)
        self.steps += 1
        move(self.mean, average(x))
        move(self.variance, average((x - self.mean).square_()))


def restride(x: Tensor, sizes: Tensor | None, old: int, new: int) -> Tensor:
    """A map [batch, channels, H, W] at another stride. `sizes` [batch, 2] are its images', in pixels."""
    if old == new:
        return x
    grids = None if sizes is None else cells(sizes, old)
    x = fill_padding(x, grids)
    if new < old:
        return resize_cells(x, grids, 1, old // new)
    real = fill_padding(torch.ones_like(x[:, :1]), grids)
    total, share = (F.avg_pool2d(pad_to_multiple(part, new // old), new // old) for part in (x, real))
    return total / share.clamp(min=1e-3)


class MixedLevel(nn.Module):
    """A sum of linear layers, one over each of two standardised maps, and a ReLU.

    Through the ReLU, what the tokens see decides which fine details pass.

    Args:
        sources: The stride and the channels of the branch's map, and of the tokens.
        channels: Of the result.
        stride: Of the result. A finer source is pooled first. A coarser one is enlarged after its layer.
        stds: The standard deviation that each source gets.
        average_statistics: `Standardize`'s `as_parameters`.
    """

    rectified: Tensor

    def __init__(
        self,
        sources: list[tuple[int, int]],
        channels: int,
        stride: int,
        stds: Sequence[float],
        average_statistics: bool,
    ) -> None:
        super().__init__()
        self.source_strides, widths = zip(*sources)
        self.stride = stride
        self.standardize = nn.ModuleList(
            Standardize(width, std, average_statistics) for width, std in zip(widths, stds, strict=True)
        )
        self.mixes = nn.ModuleList(
            QuickLinear(width, channels, bias=i == 0) for i, width in enumerate(widths)
        )
        mixes = cast(list[nn.Linear], self.mixes)
        for mix in mixes:  # so that no direction is lost or favoured
            nn.init.orthogonal_(mix.weight, max(channels / mix.in_features, 1) ** 0.5)  # type: ignore[arg-type]
        nn.init.constant_(mixes[0].bias, -_THRESHOLD * math.hypot(*stds))
        self.register_buffer("rectified", torch.ones((), dtype=torch.long))
        self._rectified = True  # the buffer's value, which a GPU would have to be waited for

    def set_rectified(self, rectified: bool) -> None:
        """Whether the level ends in the ReLU. Checkpoints keep this."""
        self._rectified = rectified
        self.rectified.fill_(rectified)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._rectified = bool(self.rectified)

    def forward(self, maps: list[Tensor], images: Tensor, sizes: Tensor | None) -> Tensor:
        """The source `maps` of `images` to [batch, channels, rows, columns], which `rectify` completes."""
        first, *others = self._parts(maps, images, sizes, self.mixes)
        return sum(others, first)

    def rectify(self, mixed: Tensor) -> Tensor:
        """In place. It comes after any copying, so that training keeps one tensor for it and for the neck."""
        return mixed.relu_() if self._rectified else mixed

    def inputs(self, maps: list[Tensor], images: Tensor) -> Tensor:
        """[batch, width, rows, columns]. Before its ReLU, the level is one linear layer over this."""
        return torch.cat(self._parts(maps, images, None, [nn.Identity()] * len(maps)), 1)

    @torch.no_grad()
    def set_linear(self, weight: Tensor, bias: Tensor) -> None:
        """Become that linear layer over `inputs`."""
        mixes = cast(list[nn.Linear], self.mixes)
        for mix, part in zip(mixes, weight.split([mix.in_features for mix in mixes], 1)):
            mix.weight.copy_(part)
        mixes[0].bias.copy_(bias)

    def _parts(
        self, maps: list[Tensor], images: Tensor, sizes: Tensor | None, layers: Iterable[nn.Module]
    ) -> list[Tensor]:
        """Each source, standardised and through its layer, at the level's stride."""
        height, width = grid_of(images, self.stride)
        parts = []
        for x, source_stride, standardize, layer in zip(maps, self.source_strides, self.standardize, layers):
            stride = max(source_stride, self.stride)
            rows, columns = grid_of(images, stride)
            real = None if sizes is None else region_mask(cells(sizes, stride), (rows, columns))
            x = restride(x, sizes, source_stride, stride)[..., :rows, :columns]
            x = layer(standardize(x.permute(0, 2, 3, 1), real)).permute(0, 3, 1, 2)
            parts.append(restride(x, sizes, stride, self.stride)[..., :height, :width])
        return parts
