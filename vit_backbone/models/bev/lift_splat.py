"""Lift-Splat (Philion and Fidler, 2020): spread each token along its ray, and sum into the grid."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...tensors import is_capturing, upload
from ..cameras.tokens import CameraTokens
from ..parts import Part
from .depth import DEPTH_BINS, DepthNet
from .grid import BEVGrid
from .objects import ObjectFinder, Objects
from .records import Targets
from .splat import splat

_QUANTILES = (-1.61, -0.51, 0.0, 0.51, 1.61)  # the middles of a Laplace distribution's fifths


class LiftSplat(nn.Module):
    """A view transform that predicts each token's distance, and sums the tokens into the cells there.

    It takes calibrated `CameraTokens`, and returns the grid [batch, dim, y, x].

    Args:
        dim: The grid's width.
        grid: By default `BEVGrid()`.
        token_dim: The width of the camera tokens; by default `dim`.
        classes: Those that `objects` finds.
        objects: An `ImageHead`. Its features are lifted to the distances of its objects, and its boxes start
            the grid. `BEVDetector` gives one if it has a head for boxes. With None, a small network predicts
            each token's distance.
        depth_bins: That network's steps of distance, out to 1.25 times the grid's farthest edge.
    """

    def __init__(
        self,
        dim: int = 256,
        grid: BEVGrid | None = None,
        *,
        token_dim: int | None = None,
        classes: Sequence[str] = (),
        objects: Part | None = None,
        depth_bins: int = DEPTH_BINS,
    ) -> None:
        super().__init__()
        self.grid, self.token_dim = grid or BEVGrid(), token_dim or dim
        self.depth = None if objects else DepthNet(self.token_dim, dim, depth_bins, self.grid)
        self.objects = ObjectFinder(objects, dim, self.token_dim, self.grid, classes) if objects else None

    def forward(self, cameras: CameraTokens) -> Tensor:
        return self.forward_and_loss(None, cameras)[0]

    def forward_and_loss(
        self, targets: Targets | None, cameras: CameraTokens
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The grid, and the losses that teach distances from the boxes."""
        if self.depth is None:
            found = self.objects(cameras, targets)  # type: ignore[misc]
            return self._splat_objects(found), found.losses
        cameras, log_depths = self.depth(cameras)
        distances = self.depth.distances(log_depths.device)
        losses = {} if targets is None else {"loss_depth": self.depth.loss(cameras, log_depths, targets)}
        return lift_splat(cameras, log_depths[..., :-1].exp(), distances, self.grid), losses

    def _splat_objects(self, found: Objects) -> Tensor:
        """A cell weighs as much as the surface that it shows, so distance changes no object's weight."""
        cameras = found.cells.calibration
        origins, steps = cameras.origins[:, :, None, None, None], upload(_QUANTILES, found.chance.device)
        stretch = (found.uncertainty[..., None] * steps).exp()[..., None]
        points = (origins + (found.centres[..., None, :] - origins) * stretch).flatten(1, 3)
        weights = (found.chance * found.surface / len(steps)).flatten(1)[..., None].expand(points.shape[:3])
        # The points depend on the images, so no graph can pick out those in the grid beforehand.
        summed = splat(found.cells.features.flatten(1, 3), points, weights, self.grid, is_capturing())
        return summed + found.start.unflatten(1, self.grid.shape).permute(0, 3, 1, 2)


def lift(tokens: CameraTokens, distances: Tensor) -> Tensor:
    """[batch, tokens, bins, 3]: the ego-frame point of each of `tokens.features` at each distance."""
    origins = tokens.calibration.origins[:, :, None, None, None]
    return (origins + tokens.rays()[..., None, :] * distances[:, None]).flatten(1, 3)


def lift_splat(tokens: CameraTokens, depths: Tensor, distances: Tensor, grid: BEVGrid) -> Tensor:
    """`depths` is probabilities [batch, cameras, rows, columns, bins]. Returns [batch, dim, y, x]."""
    with torch.no_grad():  # a point only chooses a cell
        points = lift(tokens, distances)
    return splat(
        tokens.features.flatten(1, 3), points, depths.flatten(1, 3), grid, tokens.calibration.is_graph_input
    )
