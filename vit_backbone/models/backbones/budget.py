"""The token budget: beside the convolutional branch, the ViT reads a smaller copy of a large image.

Each side shrinks by itself, as images do in a ViT's pretraining. So a padded batch's copy always has room
for each image's own, and an exported graph gives the same maps at any size.
"""

import math
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from ...tensors import full_precision, is_capturing, widened
from ...vit.spec import Grid

_MOST_SHRINKING = 2  # of a side. A token then covers 32 pixels, as a cell of ResNet's last stage does.


def budget_grid(grid: Grid, budget: int) -> Grid:
    """The rows and columns of tokens for an image that would have `grid` of them without a budget."""
    side = math.isqrt(budget)
    rows, columns = (
        torch.sym_max(torch.sym_min(count, side), (count + _MOST_SHRINKING - 1) // _MOST_SHRINKING)
        for count in grid
    )
    return cast(Grid, (rows, columns))


def budget_grids(grids: Tensor, budget: int) -> Tensor:
    """The same for each image of a padded batch: [batch, 2]."""
    return torch.maximum(
        grids.clamp(max=math.isqrt(budget)), (grids + _MOST_SHRINKING - 1) // _MOST_SHRINKING
    )


def resize_each(x: Tensor, size: Grid, old: Tensor | None, new: Tensor | None) -> Tensor:
    """Maps [batch, channels, H, W] resized to `size`, bilinearly and with antialiasing.

    In a padded batch, the top left `old` [batch, 2] of each map becomes the top left `new` of the result.
    """
    with full_precision(x.device):
        if old is None and not is_capturing():
            if x.shape[2:] == size:
                return x
            shrinks = size[0] < x.shape[2] or size[1] < x.shape[3]
            return F.interpolate(widened(x), size, mode="bilinear", antialias=shrinks).to(x.dtype)
        rows, columns = (
            _resize_matrix(x, axis, size[axis], old, new).to(widened(x).dtype) for axis in (0, 1)
        )
        return (rows @ widened(x) @ columns.mT).to(x.dtype)


def _resize_matrix(x: Tensor, axis: int, length: int, old: Tensor | None, new: Tensor | None) -> Tensor:
    """[(batch, 1,) length, the old length]: the weights that `interpolate` would give, along one axis."""
    sources = torch.arange(x.shape[2 + axis], device=x.device) + 0.5
    targets = torch.arange(length, device=x.device)[:, None] + 0.5
    before = sources.amax(0) + 0.5 if old is None else old[:, axis, None, None, None].float()
    after = targets.amax(0) + 0.5 if new is None else new[:, axis, None, None, None].float()
    step = before / after
    weights = (1 - (sources - targets * step).abs() / step.clamp(min=1)).clamp(min=0)
    weights = weights * (sources < before) * (targets < after)
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-6)
