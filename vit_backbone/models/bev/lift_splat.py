"""Lift-Splat (Philion and Fidler, 2020): spread each token along its ray, and sum into the grid."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...tensors import is_capturing
from ..cameras.tokens import CameraTokens
from .depth import DEPTH_BINS, DepthNet
from .grid import BEVGrid
from .records import Targets


class LiftSplat(nn.Module):
    """A view transform that predicts each token's distance, and sums the tokens into the cells there.

    It takes calibrated `CameraTokens`, and returns the grid [batch, dim, y, x].

    Args:
        dim: The grid's width.
        grid: By default `BEVGrid()`.
        token_dim: The width of the camera tokens; by default `dim`.
        depth_bins: Steps of distance, out to 1.25 times the grid's farthest edge.
    """

    def __init__(
        self,
        dim: int = 256,
        grid: BEVGrid | None = None,
        *,
        token_dim: int | None = None,
        depth_bins: int = DEPTH_BINS,
    ) -> None:
        super().__init__()
        self.grid, self.token_dim = grid or BEVGrid(), token_dim or dim
        self.depth = DepthNet(self.token_dim, dim, depth_bins, self.grid)

    def forward(self, cameras: CameraTokens) -> Tensor:
        return self._splat(*self.depth(cameras))

    def forward_and_loss(self, targets: Targets, cameras: CameraTokens) -> tuple[Tensor, dict[str, Tensor]]:
        """The grid, and the loss that teaches distances from the boxes."""
        cameras, log_depths = self.depth(cameras)
        return self._splat(cameras, log_depths), {"loss_depth": self.depth.loss(cameras, log_depths, targets)}

    def _splat(self, cameras: CameraTokens, log_depths: Tensor) -> Tensor:
        return lift_splat(
            cameras, log_depths[..., :-1].exp(), self.depth.distances(log_depths.device), self.grid
        )


def lift(tokens: CameraTokens, distances: Tensor) -> Tensor:
    """[batch, tokens, bins, 3]: the ego-frame point of each of `tokens.features` at each distance."""
    origins = tokens.calibration.origins[:, :, None, None, None]
    return (origins + tokens.rays()[..., None, :] * distances[:, None]).flatten(1, 3)


def splat(
    features: Tensor, points: Tensor, weights: Tensor, grid: BEVGrid, fixed_shapes: bool = False
) -> Tensor:
    """Features [batch, tokens, dim], weighted [batch, tokens, bins] at `points`, to [batch, dim, y, x].

    The sum is a sparse product, so the [batch, tokens, bins, dim] volume is never built. Only
    with `fixed_shapes`, which an exported graph may need, is there a term for every point.
    """
    (batch, _, bins), area = weights.shape, grid.area
    cells, inside = grid.index(points)
    inside = inside & (points[..., 2] >= grid.heights[0]) & (points[..., 2] <= grid.heights[1])
    cells = cells + area * torch.arange(batch, device=cells.device)[:, None, None]
    if fixed_shapes:
        cells, weights = (cells * inside.long()).flatten(), weights * inside
        kept = torch.arange(len(cells), device=cells.device)
    else:
        kept = inside.flatten().nonzero()[:, 0]
        cells, order = cells.flatten()[kept].sort(stable=True)
        kept = kept[order]
    table = features.flatten(0, 1).float()
    rows, shares = kept // bins, weights.flatten().index_select(0, kept).float()
    if fixed_shapes or is_capturing():  # ONNX has no sparse product
        terms = table.index_select(0, rows) * shares[:, None]
        summed = terms.new_zeros(batch * area, terms.shape[1]).scatter_add(
            0, cells[:, None].expand_as(terms), terms
        )
    else:
        offsets = torch.searchsorted(cells, torch.arange(batch * area, device=cells.device))
        summed = F.embedding_bag(rows, table, offsets, mode="sum", per_sample_weights=shares)
    return summed.view(batch, *grid.shape, -1).permute(0, 3, 1, 2).to(features.dtype)


def lift_splat(tokens: CameraTokens, depths: Tensor, distances: Tensor, grid: BEVGrid) -> Tensor:
    """`depths` is probabilities [batch, cameras, rows, columns, bins]. Returns [batch, dim, y, x]."""
    with torch.no_grad():  # a point only chooses a cell
        points = lift(tokens, distances)
    return splat(
        tokens.features.flatten(1, 3), points, depths.flatten(1, 3), grid, tokens.calibration.is_graph_input
    )
