"""The padding that a detector's batching adds below and to the right of each image."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...tensors import resize_smoothly
from ...vit.images import region_mask

_SMALLEST_PADDED_IMAGE = 33  # pixels a side: more than one cell of ResNet's coarsest map


def unpadded_sizes(images: Tensor) -> Tensor:
    """[batch, 2]: each image's height and width without its last all-zero rows and columns."""
    real = (images != 0).any(1)
    height, width = real.shape[1:]
    rows = (real.any(2) * torch.arange(1, height + 1, device=real.device)).amax(1)
    columns = (real.any(1) * torch.arange(1, width + 1, device=real.device)).amax(1)
    # Zeros at the origin, or all round a speck, are the picture's own background.
    padded = real[:, 0, 0] & (torch.minimum(rows, columns) >= _SMALLEST_PADDED_IMAGE)
    return torch.stack([rows.where(padded, height), columns.where(padded, width)], 1)


def cells(sizes: Tensor, stride: int) -> Tensor:
    """How many cells of a map it takes to cover `sizes`."""
    return (sizes + stride - 1) // stride


def fill_padding(x: Tensor, sizes: Tensor | None, value: float = 0.0) -> Tensor:
    """Maps [batch, channels, H, W] with `value` outside the top left `sizes` [batch, 2] of each."""
    return x if sizes is None else x.where(region_mask(sizes, (x.shape[2], x.shape[3]))[:, None], value)


def resize_cells(images: Tensor, grids: Tensor | None, old: int, new: int) -> Tensor:
    """Scale images so that a cell of `old` pixels a side has `new`. Each fills `grids` [batch, 2] cells."""
    if old == new:
        return images
    size, antialias = [side // old * new for side in images.shape[2:]], 2 * new <= old

    def resize(x: Tensor) -> Tensor:
        return resize_smoothly(x, size, old / new) if antialias else F.interpolate(x, size, mode="bilinear")

    resized = resize(images)
    if grids is None or (new < old and not antialias):  # then no pixel reads past its own cell
        return resized
    real = fill_padding(torch.ones_like(images[:, :1]), grids * old)
    return resized / resize(real).clamp(min=1e-3)
