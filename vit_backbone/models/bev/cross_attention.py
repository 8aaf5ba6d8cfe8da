"""BEV queries that gather camera tokens through the calibration, as in BEVFormer (Li et al., 2022)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...errors import InputError
from ...vit.speed.linear import QuickLinear
from ..cameras.tokens import CameraTokens
from ..parts import Part
from .deformable import DeformableSampling, feed_forward
from .depth import DepthNet
from .grid import BEVGrid
from .objects import ObjectFinder
from .pillars import PILLAR, Projections, gated_by_depths, gated_by_objects, project_pillars
from .records import Targets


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
    """Queries, one a cell, each reading the tokens that its pillar of points projects to.

    It takes calibrated `CameraTokens`, and returns the grid [batch, dim, y, x].

    Args:
        dim: The width of the grid, and by default of the camera tokens.
        grid: By default `BEVGrid()`.
        layers: How many times the queries read the cameras.
        heads: Attention heads; they must divide `dim`.
        points: How many places a head reads round each point of a pillar.
        temporal: Each layer also reads the previous frame's grid.
        classes: Those that `objects` finds.
        objects: An `ImageHead`. Its boxes are the queries, which read its features at the distances of its
            objects. `BEVDetector` gives one if it has a head for boxes. With None, each cell learns a query.
        depth_bins: Without `objects`, a small network first predicts each token's distance in so many steps.
            `BEVDetector` gives 80, and trains it from the boxes.
        depth_guided: The distances weight the points of a pillar.
        token_dim: With `objects` or `depth_bins`, the width of the camera tokens.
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
        classes: Sequence[str] = (),
        objects: Part | None = None,
        depth_bins: int | None = None,
        depth_guided: bool = True,
        token_dim: int | None = None,
    ) -> None:
        super().__init__()
        self.grid = grid = grid or BEVGrid()
        self.temporal, self.depth_guided = temporal, depth_guided
        self.dim, self.token_dim = dim, token_dim if token_dim and (objects or depth_bins) else dim
        self.depth = DepthNet(self.token_dim, dim, depth_bins, grid) if depth_bins and not objects else None
        self.objects = ObjectFinder(objects, dim, self.token_dim, grid, classes) if objects else None
        if not objects:
            self.queries = nn.Parameter(0.02 * torch.randn(grid.area, dim))
            self.row_positions = nn.Parameter(0.02 * torch.randn(grid.shape[0], 1, dim))
            self.column_positions = nn.Parameter(0.02 * torch.randn(1, grid.shape[1], dim))
        self.layers = nn.ModuleList(_Layer(dim, heads, points, temporal) for _ in range(layers))
        self.norm = nn.Identity() if objects else nn.LayerNorm(dim)  # which would hide how sure a box is

    def forward(self, cameras: CameraTokens, previous: Tensor | None = None) -> Tensor:
        """`previous` is the last grids [batch, dim, y, x], moved by `grid.align`, with zeros for none."""
        return self.forward_and_loss(None, cameras, previous)[0]

    def forward_and_loss(
        self, targets: Targets | None, cameras: CameraTokens, previous: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The grid, and any losses that teach distances from the boxes."""
        if self.objects is not None:
            found = self.objects(cameras, targets)
            seen = project_pillars(found.cells, self.grid)
            seen = gated_by_objects(seen, found) if self.depth_guided else seen
            return self._attend(found.start, 0, found.cells, seen, previous), found.losses
        seen, losses = project_pillars(cameras, self.grid), {}
        if self.depth is not None:
            cameras, log_depths = self.depth(cameras)
            losses = {} if targets is None else {"loss_depth": self.depth.loss(cameras, log_depths, targets)}
            if self.depth_guided:
                seen = gated_by_depths(
                    seen, cameras.without_padding(log_depths[..., :-1].exp()), self.depth.step
                )
        if (width := cameras.features.shape[-1]) != self.dim:
            raise InputError(f"The tokens have width {width}, and the BEV queries {self.dim}.")
        queries = self.queries.expand(len(cameras.features), -1, -1)
        positions = (self.row_positions + self.column_positions).flatten(0, 1)
        return self._attend(queries, positions, cameras, seen, previous), losses

    def _attend(
        self,
        x: Tensor,
        positions: Tensor | int,
        tokens: CameraTokens,
        seen: Projections,
        previous: Tensor | None,
    ) -> Tensor:
        batch, history = len(x), self._history(previous, x)
        own_cell = self.grid.in_cells(self.grid.centres(x.device)).expand(batch, -1, -1)
        for layer in self.layers:
            assert isinstance(layer, _Layer)
            x = x + layer.output(layer.gather(layer.norm(x + positions), tokens, seen))
            if layer.temporal is not None:
                x = x + layer.temporal(x, history, own_cell)
            x = x + layer.feed_forward(x)
        return self.norm(x).unflatten(1, self.grid.shape).permute(0, 3, 1, 2)

    def _history(self, previous: Tensor | None, queries: Tensor) -> Tensor:
        """[batch, y, x, dim]."""
        shape = (len(queries), self.dim, *self.grid.shape)
        if previous is None:
            previous = queries.new_zeros(shape[1:]).expand(shape)
        if getattr(previous, "shape", None) != shape:
            raise InputError(
                f"previous must be a tensor {list(shape)}, with zeros for a sample that has none."
            )
        return previous.permute(0, 2, 3, 1)
