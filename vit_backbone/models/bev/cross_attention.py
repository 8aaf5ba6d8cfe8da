"""BEV queries that gather camera tokens through the calibration, as in BEVFormer (Li et al., 2022)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...errors import InputError
from ...geometry.rig import CameraRig
from ...vit.speed.linear import QuickLinear
from ..cameras.tokens import CameraTokens, into_slots
from .deformable import DeformableSampling, feed_forward
from .grid import BEVGrid
from .pillars import PILLAR, Projections, project_pillars


class Sight(NamedTuple):
    """The cells that one camera sees."""

    cells: Tensor  # [Q]
    anchors: Tensor  # [Q, pillar, 2] in the camera's map, from -1 to 1
    gate: Tensor  # [Q, pillar]: 0 for a point out of view


class _Layer(nn.Module):
    def __init__(self, dim: int, heads: int, points: int, temporal: bool) -> None:
        super().__init__()
        self.temporal = _TemporalAttention(dim, heads, points) if temporal else None
        self.norm = nn.LayerNorm(dim)
        self.value = QuickLinear(dim, dim)
        self.sampling = DeformableSampling(dim, heads, PILLAR, points)
        self.output = QuickLinear(dim, dim)
        self.feed_forward = feed_forward(dim)

    def gather(self, queries: Tensor, tokens: CameraTokens, seen: Projections) -> Tensor:
        """For queries [batch, cells, dim], the mean of what each reads in the cameras that see it."""
        flat, values = (
            queries.flatten(0, 1),
            tokens.without_padding(self.value(tokens.features)).flatten(0, 1),
        )
        reads = self.sampling(flat.index_select(0, seen.cells), values, seen.images, seen.anchors, seen.gate)
        total = torch.zeros_like(flat).scatter_add(0, seen.cells[:, None].expand_as(reads), reads)
        counts = flat.new_zeros(len(flat)).scatter_add(0, seen.cells, seen.counts.to(flat.dtype))
        return (total / counts.clamp(min=1)[:, None]).view_as(queries)


class _TemporalAttention(nn.Module):
    """Each cell reads around itself in the aligned previous map; with none, it reads zeros."""

    def __init__(self, dim: int, heads: int, points: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.steer = QuickLinear(2 * dim, dim)
        self.sampling = DeformableSampling(dim, heads, 1, points)
        self.output = QuickLinear(2 * dim, dim)

    def forward(self, x: Tensor, previous: Tensor, anchors: Tensor) -> Tensor:
        now = self.norm(x)
        queries = self.steer(torch.cat([now, previous.flatten(1, 2)], -1))
        return self.output(torch.cat([now, self.sampling.around(queries, previous, anchors)], -1))


class BEVCrossAttention(nn.Module):
    """Learnable queries, one a cell, each reading the tokens that its pillar of points projects to.

    Args:
        dim: The width of the camera tokens, and of the grid.
        grid: By default `BEVGrid()`.
        layers: How many times the queries read the cameras.
        heads: Attention heads; they must divide `dim`.
        points: How many places a head reads round each point of a pillar.
        temporal: Each layer also reads the previous frame's grid.
    """

    def __init__(
        self,
        dim: int = 256,
        grid: BEVGrid | None = None,
        *,
        layers: int = 1,
        heads: int = 4,
        points: int = 2,
        temporal: bool = False,
    ) -> None:
        super().__init__()
        self.grid = grid = grid or BEVGrid()
        self.queries = nn.Parameter(0.02 * torch.randn(grid.area, dim))
        self.row_positions = nn.Parameter(0.02 * torch.randn(grid.shape[0], 1, dim))
        self.column_positions = nn.Parameter(0.02 * torch.randn(1, grid.shape[1], dim))
        self.layers = nn.ModuleList(_Layer(dim, heads, points, temporal) for _ in range(layers))
        self.norm = nn.LayerNorm(dim)

    def forward(
        self,
        tokens: CameraTokens,
        previous: Tensor | Sequence[Tensor | None] | None = None,
        depths: Tensor | Sequence[Sequence[Tensor]] | None = None,
        depth_step: float = 1.0,
    ) -> Tensor:
        """Camera tokens to the grid [batch, dim, y, x].

        Args:
            tokens: From a `MultiCameraEncoder` that was given calibration.
            previous: The last grids, moved by `grid.align`: [batch, dim, y, x] with zeros for a sample
                that has none, or a list of [dim, y, x] and None.
            depths: Probabilities over the distance along each token's ray, which weight the points of
                a pillar: [batch, cameras, rows, columns, bins], or a list like `tokens.maps`.
            depth_step: Metres a bin.
        """
        batch, *_, width = tokens.features.shape
        if width != self.queries.shape[1]:
            raise InputError(f"The tokens have width {width}, and the BEV queries {self.queries.shape[1]}.")
        seen = project_pillars(tokens, self.grid, _stacked_depths(depths, tokens), depth_step)
        x, history = self.queries.expand(batch, -1, -1), self._history(previous, batch)
        positions = (self.row_positions + self.column_positions).flatten(0, 1)
        own_cell = self.grid.in_cells(self.grid.centres(x.device)).expand(batch, -1, -1)
        for layer in self.layers:
            assert isinstance(layer, _Layer)
            x = x + layer.output(layer.gather(layer.norm(x + positions), tokens, seen))
            if layer.temporal is not None:
                x = x + layer.temporal(x, history, own_cell)
            x = x + layer.feed_forward(x)
        return self.norm(x).unflatten(1, self.grid.shape).permute(0, 3, 1, 2)

    def sights(
        self, maps: list[Tensor], rig: CameraRig, stride: int, depths: list[Tensor] | None, step: float
    ) -> list[Sight]:
        """For one sample's maps [rows, columns, dim], the cells that each camera sees, and where."""
        tokens, sights = CameraTokens.from_maps([maps], [rig], stride), []
        seen = project_pillars(tokens, self.grid, _stacked_depths([depths] if depths else None, tokens), step)
        for camera, view in enumerate(maps):
            cells, anchors, gate = (
                field[seen.images == camera] for field in (seen.cells, seen.anchors, seen.gate)
            )
            sights.append(
                Sight(cells, (2 * anchors + 1) / anchors.new_tensor([view.shape[1], len(view)]) - 1, gate)
            )
        return sights

    def _history(self, previous: Tensor | Sequence[Tensor | None] | None, batch: int) -> Tensor:
        """[batch, y, x, dim]."""
        shape = (self.queries.shape[1], *self.grid.shape)
        if not isinstance(previous, Tensor):
            empty = self.queries.new_zeros(shape)
            grids = [empty if grid is None else grid for grid in previous or ()]
            previous = torch.stack(grids) if grids else empty.expand(batch, *shape)
        if previous.shape != (batch, *shape):
            raise InputError(f"previous must be {[batch, *shape]}, not {list(previous.shape)}.")
        return previous.permute(0, 2, 3, 1)


def _stacked_depths(
    depths: Tensor | Sequence[Sequence[Tensor]] | None, tokens: CameraTokens
) -> Tensor | None:
    if isinstance(depths, Tensor):
        if depths.shape[:-1] != tokens.features.shape[:-1]:
            raise InputError(
                f"depths must be {[*tokens.features.shape[:-1], 'bins']}, not {list(depths.shape)}."
            )
        return tokens.without_padding(depths)
    return into_slots([view[None] for sample in depths for view in sample], tokens.grids) if depths else None
