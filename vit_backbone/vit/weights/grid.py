"""The rows and columns of a position table that is stored as a flat list."""

import math
import warnings

import torch.nn.functional as F
from torch import Tensor

from ...errors import InputError
from ..spec import Grid

_ALIKE = 0.3  # a mean cosine that the entries of an untrained table do not reach
_CLEARLY = 0.05  # by how much another grid must fit better than the square one


def find_grid(table: Tensor, prefix_lengths: list[int], stated: Grid | None, source: str) -> Grid:
    """The grid of a table [entries, width], whose first entries may belong to CLS and registers.

    The count does not settle it: 8 x 32 passes for 16 x 16, and 3 x 5 with CLS for 4 x 4. So a config's
    word comes first, and without one a square is checked against the entries themselves.
    """
    counts = [len(table) - length for length in prefix_lengths if length < len(table)]
    if stated and math.prod(stated) in counts:
        return stated
    grids = [(n // side, side) for n in counts for side in range(1, n + 1) if n % side == 0]
    square = next((grid for grid in grids if grid[0] == grid[1]), None)
    scores = _vertical_likeness(table[max(prefix_lengths) :], grids)
    best = max(scores, key=scores.__getitem__, default=None)
    if square is None or (best and scores[best] > scores.get(square, 0) + _CLEARLY):
        hint = f"; neighbouring entries suggest grid={best}" if best else ""
        raise InputError(
            f"{source}: its {len(table)} positions are no square grid. Pass grid=(rows, columns){hint}."
        )
    if best != square:
        warnings.warn(
            f"{source}: nothing shows the rows and columns of its {len(table)} positions, so they are read "
            f"as a square. Pass grid={square}, or the true rows and columns.",
            stacklevel=2,
        )
    return square


def _vertical_likeness(entries: Tensor, grids: list[Grid]) -> dict[Grid, float]:
    """For the grids that fit, the mean cosine between an entry and the one below it.

    In a trained table, an entry is more like the one straight below than like those beside that one.
    """
    entries = F.normalize(entries.float() - entries.float().mean(0), dim=1)
    scores = {}
    for rows, columns in grids:
        if 1 < columns < len(entries) - 1:
            left, below, right = (
                float((entries[:-step] * entries[step:]).sum(1).mean())
                for step in (columns - 1, columns, columns + 1)
            )
            if below > max(left, right, _ALIKE):
                scores[rows, columns] = below
    return scores
