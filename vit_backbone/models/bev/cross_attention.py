"""BEV queries that gather camera tokens through the calibration, as in BEVFormer (Li et al., 2022)."""

import torch
from torch import Tensor, nn

from ...errors import InputError
from ...vit.speed.linear import QuickLinear
from ..cameras.tokens import CameraTokens
from .deformable import DeformableSampling, feed_forward
from .depth import DepthNet
from .grid import BEVGrid
from .pillars import PILLAR, Projections, project_pillars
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
    """Learnable queries, one a cell, each reading the tokens that its pillar of points projects to.

    It takes calibrated `CameraTokens`, and returns the grid [batch, dim, y, x].

    Args:
        dim: The width of the grid, and by default of the camera tokens.
        grid: By default `BEVGrid()`.
        layers: How many times the queries read the cameras.
        heads: Attention heads; they must divide `dim`.
        points: How many places a head reads round each point of a pillar.
        temporal: Each layer also reads the previous frame's grid.
        depth_bins: With a number, a small network first predicts each token's distance, in that many steps.
            `BEVDetector` gives 80, and trains it from the boxes.
        depth_guided: That distance weights the points of a pillar.
        token_dim: With `depth_bins`, the width of the camera tokens.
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
        depth_bins: int | None = None,
        depth_guided: bool = True,
        token_dim: int | None = None,
    ) -> None:
        super().__init__()
        self.grid = grid = grid or BEVGrid()
        self.temporal, self.depth_guided = temporal, depth_guided
        self.token_dim = token_dim if token_dim and depth_bins else dim
        self.depth = DepthNet(self.token_dim, dim, depth_bins, grid) if depth_bins else None
        self.queries = nn.Parameter(0.02 * torch.randn(grid.area, dim))
        self.row_positions = nn.Parameter(0.02 * torch.randn(grid.shape[0], 1, dim))
        self.column_positions = nn.Parameter(0.02 * torch.randn(1, grid.shape[1], dim))
        self.layers = nn.ModuleList(_Layer(dim, heads, points, temporal) for _ in range(layers))
        self.norm = nn.LayerNorm(dim)

    def forward(self, cameras: CameraTokens, previous: Tensor | None = None) -> Tensor:
        """`previous` is the last grids [batch, dim, y, x], moved by `grid.align`, with zeros for none."""
        cameras, log_depths = (cameras, None) if self.depth is None else self.depth(cameras)
        return self._attend(cameras, log_depths, previous)

    def forward_and_loss(
        self, targets: Targets, cameras: CameraTokens, previous: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The grid, and any loss that teaches distances from the boxes."""
        if self.depth is None:
            return self(cameras, previous), {}
        cameras, log_depths = self.depth(cameras)
        loss = self.depth.loss(cameras, log_depths, targets)
        return self._attend(cameras, log_depths, previous), {"loss_depth": loss}

    def _attend(self, tokens: CameraTokens, log_depths: Tensor | None, previous: Tensor | None) -> Tensor:
        batch, *_, width = tokens.features.shape
        if width != self.queries.shape[1]:
            raise InputError(f"The tokens have width {width}, and the BEV queries {self.queries.shape[1]}.")
        depths = None
        if log_depths is not None and self.depth_guided:
            depths = tokens.without_padding(log_depths[..., :-1].exp())
        seen = project_pillars(tokens, self.grid, depths, 0 if self.depth is None else self.depth.step)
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

    def _history(self, previous: Tensor | None, batch: int) -> Tensor:
        """[batch, y, x, dim]."""
        shape = (batch, self.queries.shape[1], *self.grid.shape)
        if previous is None:
            previous = self.queries.new_zeros(shape[1:]).expand(shape)
        if getattr(previous, "shape", None) != shape:
            raise InputError(
                f"previous must be a tensor {list(shape)}, with zeros for a sample that has none."
            )
        return previous.permute(0, 2, 3, 1)
