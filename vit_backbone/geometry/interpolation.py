"""Linear interpolation by indices, for grids whose sizes are tensors and for any number of axes."""

from collections.abc import Sequence

import torch
from torch import Tensor


def surrounding_cells(coordinates: Sequence[Tensor], sizes: Sequence[Tensor | int]) -> tuple[Tensor, Tensor]:
    """The 2 ** axes cells round each point, as indices into the flattened grid, and their weights.

    Args:
        coordinates: A tensor [...] for each axis. Whole numbers are the centres of cells.
        sizes: The grid's length on each axis.

    Returns:
        Two tensors [..., 2 ** axes]. A cell outside the grid has a valid index and a weight of zero.
    """
    weights = torch.ones_like(coordinates[0])[..., None]
    indices = torch.zeros_like(weights, dtype=torch.long)
    for at, size in zip(coordinates, sizes, strict=True):
        length = size[..., None] if isinstance(size, Tensor) else size
        low = at.detach().floor()
        cells, shares = torch.stack([low, low + 1], -1), torch.stack([1 - (at - low), at - low], -1)
        inside = (cells >= 0) & (cells < length)
        indices = ((indices * length)[..., None] + cells.where(inside, 0).long()[..., None, :]).flatten(-2)
        weights = (weights[..., None] * (shares * inside)[..., None, :]).flatten(-2)
    return indices, weights
