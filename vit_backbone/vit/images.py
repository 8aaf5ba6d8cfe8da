"""Sizing, padding and normalising the encoder's input."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from ..tensors import is_capturing, upload
from .spec import RGB, Grid


def grid_of(images: Tensor, cell: int) -> Grid:
    """The rows and columns of cells that cover images [..., H, W]."""
    return (images.shape[-2] + cell - 1) // cell, (images.shape[-1] + cell - 1) // cell


def region_mask(sizes: Tensor, whole: Grid) -> Tensor:
    """Bool [..., rows, columns] of a `whole` map: True in the top left `sizes` [..., 2] of it."""
    rows, columns = (torch.arange(side, device=sizes.device) for side in whole)
    return (rows[:, None] < sizes[..., 0, None, None]) & (columns < sizes[..., 1, None, None])


def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    """Pad the bottom and right with zeros, which is the mean colour, so that no pixel moves."""
    below, right = ((side + multiple - 1) // multiple * multiple - side for side in images.shape[-2:])
    return F.pad(images, (0, right, 0, below)) if is_capturing() or below or right else images


def fit_image(image: Tensor, size: Grid, crop: Grid | None = None, mode: str = "bilinear") -> Tensor:
    """A uint8 [3, H, W] image scaled to `size`, whatever its shape, then cut to `crop` about its centre."""
    image = F.interpolate(image[None], size, mode=mode, antialias=True)[0]
    top, left = ((whole - part) // 2 for whole, part in zip(size, crop or size))
    return image[:, top:, left:][:, : (crop or size)[0], : (crop or size)[1]]


def normalize(images: Tensor, mean: RGB, std: RGB, like: Tensor | None = None) -> Tensor:
    """RGB [..., 3, H, W], uint8 or in 0..1, standardised. The result has the device and dtype of `like`."""
    if not isinstance(images, Tensor) or images.ndim < 3 or images.shape[-3] != 3:
        raise InputError("normalize takes an RGB tensor [..., 3, H, W].")
    is_bytes = images.dtype == torch.uint8
    if not is_bytes and (not images.is_floating_point() or (not is_capturing() and images.max() > 2)):
        raise InputError("normalize takes uint8 images, or floats in 0..1. Divide 0..255 values by 255.")
    images = images if like is None else upload(images, like.device)
    images = images / 255 if is_bytes else images
    centre, scale = upload([mean, std], images.device, images.dtype)[..., None, None]
    images = (images - centre) / scale
    return images if like is None else images.to(like.dtype)
