"""Lift-Splat (Philion and Fidler, 2020): spread each token along its ray, and sum into the grid."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..geometry.rig import CameraRig
from ..multicam.tokens import CameraTokens, flatten, token_rays
from ..tensors import is_capturing
from .grid import BEVGrid


def lift(maps: list[Tensor], rig: CameraRig, stride: int, distances: Tensor) -> Tensor:
    """[tokens, bins, 3]: the ego-frame point of each token at each distance."""
    rays = [token_rays(rig, camera, view, stride) for camera, view in enumerate(maps)]
    return flatten([origin + unit[..., None, :] * distances[:, None] for origin, unit in rays])


def splat(features: Tensor, points: Tensor, weights: Tensor, grid: BEVGrid) -> Tensor:
    """Features [tokens, dim], weighted [tokens, bins] at `points`, to [dim, y, x].

    The sum is a sparse product, so the [tokens, bins, dim] volume is never built.
    """
    cells, inside = grid.index(points)
    inside &= (points[..., 2] >= grid.heights[0]) & (points[..., 2] <= grid.heights[1])
    cells, order = cells[inside].sort(stable=True)
    kept = inside.flatten().nonzero()[order, 0]
    tokens, shares = kept // inside.shape[1], weights.flatten().index_select(0, kept).float()
    if is_capturing():  # ONNX has no sparse product
        terms = features.float().index_select(0, tokens) * shares[:, None]
        summed = terms.new_zeros(grid.side**2, terms.shape[1]).scatter_add(
            0, cells[:, None].expand_as(terms), terms
        )
    else:
        offsets = torch.searchsorted(cells, torch.arange(grid.side**2, device=cells.device))
        summed = F.embedding_bag(tokens, features.float(), offsets, mode="sum", per_sample_weights=shares)
    return summed.T.unflatten(1, (grid.side, grid.side)).to(features.dtype)


def lift_splat(tokens: CameraTokens, depths: list[list[Tensor]], distances: Tensor, grid: BEVGrid) -> Tensor:
    """`depths` holds probabilities [rows, columns, bins] for each camera. Returns [batch, dim, y, x]."""
    return torch.stack(
        [
            splat(flatten(maps), lift(maps, rig, tokens.stride, distances), flatten(depth), grid)
            for (maps, rig), depth in zip(tokens.calibrated(), depths, strict=True)
        ]
    )
