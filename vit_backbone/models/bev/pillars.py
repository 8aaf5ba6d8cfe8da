"""Where each cell of the grid, as a pillar of points, falls in the cameras' maps."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...geometry.interpolation import surrounding_cells
from ..cameras.tokens import CameraTokens
from .grid import BEVGrid

PILLAR = 4  # points in each cell's column


class Projections(NamedTuple):
    """One row for each camera and cell that it sees. Cells out of a camera's view cost it nothing."""

    images: Tensor  # [Q]: sample * cameras + camera
    cells: Tensor  # [Q]: sample * cells + cell
    anchors: Tensor  # [Q, pillar, 2]: column and row in the camera's map
    gate: Tensor  # [Q, pillar]: 0 for a point out of view
    counts: Tensor  # [Q]: 1, but 0 for the unseen cells that a graph with fixed shapes has rows for


def project_pillars(
    tokens: CameraTokens, grid: BEVGrid, depths: Tensor | None, depth_step: float
) -> Projections:
    """With `depths`, [batch, cameras, rows, columns, bins], a point's gate is the chance of its distance."""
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
    gate = visible.float()
    if depths is not None:
        distances = (pillars[cells] - cameras.origins.flatten(0, 1)[images, None]).norm(dim=-1)
        at = (anchors[..., 1], anchors[..., 0], distances / depth_step - 0.5)
        indices, weights = surrounding_cells(at, depths.shape[2:])
        indices = indices + images[:, None, None] * depths.shape[2:].numel()
        chance = (depths.flatten().index_select(0, indices.flatten()).view_as(weights) * weights).sum(-1)
        gate = gate * chance * (2 * PILLAR)  # undoes the attention's averaging over the pillar
    cells = images // tokens.features.shape[1] * len(centres) + cells
    return Projections(images, cells, anchors, gate, visible.float().amax(1))
