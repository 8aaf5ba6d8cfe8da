"""Summing features into the cells of the grid."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...tensors import is_capturing
from .grid import BEVGrid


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
