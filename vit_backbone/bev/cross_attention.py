"""BEV queries that gather camera tokens through the calibration, as in BEVFormer (Li et al., 2022)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import InputError
from ..fast.linear import QuickLinear
from ..geometry.rig import CameraRig
from ..multicam.tokens import CameraTokens, map_coordinates
from .deformable import DeformableSampling, feed_forward
from .grid import BEVGrid

_PILLAR = 4  # points in each cell's column


class Sight(NamedTuple):
    """The cells that one camera sees."""

    cells: Tensor  # [Q]
    anchors: Tensor  # [Q, pillar, 2] in the camera's map
    gate: Tensor  # [Q, pillar]: 0 for a point out of view


class _Layer(nn.Module):
    def __init__(self, dim: int, heads: int, points: int, temporal: bool) -> None:
        super().__init__()
        self.temporal = _TemporalAttention(dim, heads, points) if temporal else None
        self.norm = nn.LayerNorm(dim)
        self.value = QuickLinear(dim, dim)
        self.sampling = DeformableSampling(dim, heads, _PILLAR, points)
        self.output = QuickLinear(dim, dim)
        self.feed_forward = feed_forward(dim)

    def gather(self, queries: Tensor, maps: list[Tensor], sights: list[Sight]) -> Tensor:
        """The mean over the cameras that see each cell. Cells out of a camera's view cost it nothing."""
        cells = torch.cat([sight.cells for sight in sights])
        reads = [
            self.sampling(queries.index_select(0, sight.cells), self.value(view), sight.anchors, sight.gate)
            for view, sight in zip(maps, sights)
            if len(sight.cells)
        ]
        total = torch.zeros_like(queries)
        if reads:
            total = total.scatter_add(0, cells[:, None].expand(-1, total.shape[1]), torch.cat(reads))
        return total / cells.bincount(minlength=len(queries)).clamp(min=1)[:, None]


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
        queries = self.steer(torch.cat([now, previous.flatten(0, 1)], -1))
        return self.output(torch.cat([now, self.sampling(queries, previous, anchors)], -1))


class BEVCrossAttention(nn.Module):
    """Learnable queries, one a cell, each reading the tokens that its pillar of points projects to."""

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
        self.queries = nn.Parameter(0.02 * torch.randn(grid.side**2, dim))
        self.row_positions = nn.Parameter(0.02 * torch.randn(grid.side, 1, dim))
        self.column_positions = nn.Parameter(0.02 * torch.randn(1, grid.side, dim))
        self.layers = nn.ModuleList(_Layer(dim, heads, points, temporal) for _ in range(layers))
        self.norm = nn.LayerNorm(dim)

    def forward(
        self,
        tokens: CameraTokens,
        previous: list[Tensor | None] | None = None,
        depths: list[list[Tensor]] | None = None,
        depth_step: float = 1.0,
    ) -> Tensor:
        """Returns [batch, dim, y, x].

        `previous` holds each sample's last map, already aligned. `depths` holds probabilities
        [rows, columns, bins] over distance, `depth_step` metres a bin, which then weight each pillar point.
        """
        if (width := tokens.maps[0][0].shape[-1]) != self.queries.shape[1]:
            raise InputError(f"The tokens have width {width}, and the BEV queries {self.queries.shape[1]}.")
        results = []
        for index, (maps, rig) in enumerate(tokens.calibrated()):
            sights = self.sights(maps, rig, tokens.stride, depths[index] if depths else None, depth_step)
            results.append(self._encode(maps, sights, previous[index] if previous else None))
        return torch.stack(results).permute(0, 3, 1, 2)

    def sights(
        self, maps: list[Tensor], rig: CameraRig, stride: int, depths: list[Tensor] | None, step: float
    ) -> list[Sight]:
        centres, (low, high) = self.grid.centres(maps[0].device), self.grid.heights
        heights = low + (torch.arange(_PILLAR, device=centres.device) + 0.5) * ((high - low) / _PILLAR)
        pillars = F.pad(centres, (0, 1))[:, None] + F.pad(heights[:, None], (2, 0))
        pixels, visible = (x.unflatten(1, (-1, _PILLAR)) for x in rig.project(pillars.flatten(0, 1)))
        sights = []
        for camera, view in enumerate(maps):
            cells = visible[camera].any(1).nonzero()[:, 0]
            anchors = map_coordinates(pixels[camera, cells], view, stride).clamp(-3, 3)
            gate = visible[camera, cells].float()
            if depths is not None and len(cells):
                depth = depths[camera]
                distance = (pillars[cells] - rig.ego_from_camera[camera, :3, 3].to(pillars)).norm(dim=-1)
                at = torch.cat([distance[..., None] * (2 / step / depth.shape[2]) - 1, anchors], -1)
                chance = F.grid_sample(depth[None, None], at[None, None], align_corners=False)[0, 0, 0]
                gate = gate * chance * (2 * _PILLAR)  # undoes the attention's averaging over the pillar
            sights.append(Sight(cells, anchors, gate))
        return sights

    def _encode(self, maps: list[Tensor], sights: list[Sight], previous: Tensor | None) -> Tensor:
        side, x = self.grid.side, self.queries
        positions = (self.row_positions + self.column_positions).flatten(0, 1)
        history = x.new_zeros(side, side, x.shape[1]) if previous is None else previous.permute(1, 2, 0)
        own_cell = self.grid.centres(x.device)[:, None] / self.grid.reach
        for layer in self.layers:
            assert isinstance(layer, _Layer)
            x = x + layer.output(layer.gather(layer.norm(x + positions), maps, sights))
            if layer.temporal is not None:
                x = x + layer.temporal(x, history, own_cell)
            x = x + layer.feed_forward(x)
        return self.norm(x).unflatten(0, (side, side))
