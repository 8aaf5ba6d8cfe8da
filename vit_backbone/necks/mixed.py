"""Maps that are linear mixes of pretrained features, so that a detector has useful input from step one."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..fast.linear import QuickLinear
from ..vit.images import grid_of, pad_to_multiple, region_mask
from .padding import cells, fill_padding, resize_cells

_GAIN = 0.5  # each source's spread in a new map, which is about that of a ResNet's maps
_QUIET = 0.05  # of the mean variance: a channel that is quieter than this is not amplified further


class Standardize(nn.Module):
    """Centres and scales each channel by its statistics over all training steps so far.

    On one dataset, most of a pretrained feature is the same in every cell, and a detector is slow to
    learn from the little that varies. Unlike batch norm, this works with one image a step.
    """

    mean: Tensor
    variance: Tensor
    steps: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.ones(channels))
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    @property
    def scale(self) -> Tensor:
        return _GAIN * (self.variance + _QUIET * self.variance.mean() + 1e-4).rsqrt()

    def forward(self, x: Tensor, real: Tensor | None = None) -> Tensor:
        """`x` is [batch, rows, columns, channels], and `real` [batch, rows, columns] leaves out padding."""
        if self.training:
            self._update(x.detach().to(self.mean), real)
        return (x - self.mean) * self.scale

    def _update(self, x: Tensor, real: Tensor | None) -> None:
        def average(values: Tensor) -> Tensor:
            return (
                values.mean((0, 1, 2))
                if real is None
                else (values * real[..., None]).sum((0, 1, 2)) / real.sum()
            )

        def move(statistic: Tensor, value: Tensor) -> None:  # a step that overflowed in float16 is left out
            statistic.lerp_(value.where(value.isfinite(), statistic), self.steps.to(x.dtype).reciprocal())

        self.steps += 1
        move(self.mean, average(x))
        move(self.variance, average((x - self.mean).square()))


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
    """One linear layer over some maps, each standardised and brought to one stride.

    Args:
        sources: The stride and the channels of each map that it reads.
        channels: Of the result.
        stride: Of the result. One finer than every source is mixed at the finest source's, then enlarged.
    """

    def __init__(self, sources: list[tuple[int, int]], channels: int, stride: int) -> None:
        super().__init__()
        self.source_strides, widths = zip(*sources)
        self.stride, self.mixing_stride = stride, max(stride, min(self.source_strides))
        self.standardize = nn.ModuleList(Standardize(width) for width in widths)
        self.mix = QuickLinear(sum(widths), channels)
        nn.init.zeros_(self.mix.bias)
        for part in self.mix.weight.detach().split(
            list(widths), 1
        ):  # so that no direction is lost or favoured
            part.copy_(nn.init.orthogonal_(torch.empty_like(part), max(channels / part.shape[1], 1) ** 0.5))  # type: ignore[arg-type]

    def inputs(
        self, maps: list[Tensor], images: Tensor, sizes: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """What `mix` reads, [batch, rows, columns, width], and in a padded batch which cells are real."""
        rows, columns = grid_of(images, self.mixing_stride)
        real = None if sizes is None else region_mask(cells(sizes, self.mixing_stride), (rows, columns))
        parts = []
        for x, stride, standardize in zip(maps, self.source_strides, self.standardize):
            x = restride(x, sizes, stride, self.mixing_stride)[..., :rows, :columns]
            parts.append(standardize(x.permute(0, 2, 3, 1), real))
        return torch.cat(parts, -1), real

    def forward(self, maps: list[Tensor], images: Tensor, sizes: Tensor | None) -> Tensor:
        """The source `maps` of `images` to [batch, channels, rows, columns]."""
        mixed = self.mix(self.inputs(maps, images, sizes)[0]).permute(0, 3, 1, 2)
        return restride(mixed, sizes, self.mixing_stride, self.stride)
