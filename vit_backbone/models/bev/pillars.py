"""Where each cell of the grid, as a pillar of points, falls in the cameras' maps."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...geometry.interpolation import surrounding_cells
from ..cameras.tokens import CameraTokens
from .grid import BEVGrid
from .objects import Objects

PILLAR = 4  # points in each cell's column
_OBJECT_RADIUS = 1.0  # metres


class Projections(NamedTuple):
    """One row for each camera and cell that it sees. Cells out of a camera's view cost it nothing."""

    images: Tensor  # [Q]: sample * cameras + camera
    cells: Tensor  # [Q]: sample * cells + cell
    anchors: Tensor  # [Q, pillar, 2]: column and row in the camera's map
    gate: Tensor  # [Q, pillar]: 0 for a point out of view
    distances: Tensor  # [Q, pillar]: from the camera
    counts: Tensor  # [Q]: 1, but 0 for the unseen cells that a graph with fixed shapes has rows for


def project_pillars(tokens: CameraTokens, grid: BEVGrid) -> Projections:
    cameras, centres, (low, high) = tokens.calibration, grid.centres(tokens.features.device), grid.heights
    heights = low + (torch.arange(PILLAR, device=centres.device) + 0.5) * ((high - low) / PILLAR)
    pillars = F.pad(centres, (0, 1))[:, None] + F.pad(heights[:, None], (2, 0))
    pixels, visible = (
        x.flatten(0, 1).unflatten(1, (-1, PILLAR)) for x in cameras.project(pillars.flatten(0, 1))
    )
    if cameras.is_graph_input:
        rows = torch.arange(visible.shape[0] * visible.shape[1], device=visible.device)
        images, cells = rows // visible.shape[1], rows % visible.shape[1]
    else:
        images, cells = visible.any(2).nonzero().unbind(1)
    visible = visible[images, cells]
    anchors = ((pixels[images, cells] + 0.5) / tokens.stride - 0.5) * visible[..., None]
    distances = (pillars[cells] - cameras.origins.flatten(0, 1)[images, None]).norm(dim=-1)
    cells = images // tokens.features.shape[1] * len(centres) + cells
    return Projections(images, cells, anchors, visible.float(), distances, visible.float().amax(1))


def gated_by_depths(seen: Projections, depths: Tensor, step: float) -> Projections:
    """A point counts by the chance of its distance, among `depths` [batch, cameras, rows, columns, bins]."""
    at = (seen.anchors[..., 1], seen.anchors[..., 0], seen.distances / step - 0.5)
    chance = _read(depths[..., None], seen.images, at)[..., 0]
    return seen._replace(gate=seen.gate * chance * (2 * PILLAR))  # undoes the averaging over the pillar


def gated_by_objects(seen: Projections, found: Objects) -> Projections:
    """A point counts by the chance that it lies in the object that is seen through it."""
    distance = (found.centres - found.cells.calibration.origins[:, :, None, None]).norm(dim=-1)
    maps = torch.stack([torch.ones_like(distance), distance, distance * found.uncertainty], -1)
    chance, *weighted = _read(
        maps * found.chance[..., None], seen.images, seen.anchors.unbind(-1)[::-1]
    ).unbind(-1)
    distance, error = (x / chance.clamp(min=1e-6) for x in weighted)
    closeness = torch.exp(-(seen.distances - distance).abs() / (error + _OBJECT_RADIUS))
    return seen._replace(gate=seen.gate * chance * closeness * PILLAR)


def _read(maps: Tensor, images: Tensor, at: Sequence[Tensor]) -> Tensor:
    """Maps [batch, cameras, *axes, width], interpolated at [Q, pillar] along each axis."""
    indices, weights = surrounding_cells(at, maps.shape[2:-1])
    indices = indices + images[:, None, None] * maps.shape[2:-1].numel()
    values = maps.flatten(0, -2).index_select(0, indices.flatten()).view(*weights.shape, maps.shape[-1])
    return (values * weights[..., None]).sum(-2)
