"""Checking, padding and normalising the encoder's input."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from .dense import is_capturing
from .spec import RGB, Grid


def check_images(images: Tensor, ranks: tuple[int, ...] = (4, 5)) -> None:
    shapes = " or ".join({4: "[batch, 3, H, W]", 5: "[batch, cameras, 3, H, W]"}[rank] for rank in ranks)
    if not isinstance(images, Tensor):
        raise InputError(f"images must be a torch tensor, {shapes}, not {type(images).__name__}.")
    if images.ndim not in ranks:
        hint = " Add a batch axis with images[None]." if images.ndim == min(ranks) - 1 else ""
        raise InputError(f"images must be {shapes}, not {list(images.shape)}.{hint}")
    if images.shape[-3] != 3:
        hint = (
            "Move the channels with images.movedim(-1, -3)." if images.shape[-1] == 3 else "Convert to RGB."
        )
        raise InputError(f"images must have 3 channels, {shapes}, not {list(images.shape)}. {hint}")
    if not images.is_floating_point():
        raise InputError(
            f"images must be normalised floats, not dtype {images.dtype}. Use vit.normalize(images)."
        )
    if 0 in images.shape:
        raise InputError(f"images is empty: its shape is {list(images.shape)}.")


def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    """Pad the bottom and right with zeros, which is the mean colour, so that no pixel moves."""
    below, right = ((side + multiple - 1) // multiple * multiple - side for side in images.shape[-2:])
    return F.pad(images, (0, right, 0, below)) if is_capturing() or below or right else images


def fit_image(image: Tensor, size: Grid, crop: Grid | None = None, mode: str = "bilinear") -> Tensor:
    """A uint8 [3, H, W] image scaled to `size`, whatever its shape, then cut to `crop` about its centre."""
    image = F.interpolate(image[None], size, mode=mode, antialias=True)[0]
    top, left = ((whole - part) // 2 for whole, part in zip(size, crop or size))
    return image[:, top:, left:][:, : (crop or size)[0], : (crop or size)[1]]


def normalize(images: Tensor, mean: RGB, std: RGB) -> Tensor:
    if not isinstance(images, Tensor) or images.ndim < 3 or images.shape[-3] != 3:
        raise InputError("normalize takes an RGB tensor [..., 3, H, W].")
    if images.dtype == torch.uint8:
        images = images / 255
    elif not images.is_floating_point() or (not is_capturing() and images.max() > 2):
        raise InputError("normalize takes uint8 images, or floats in 0..1. Divide 0..255 values by 255.")
    return (images - images.new_tensor(mean).view(3, 1, 1)) / images.new_tensor(std).view(3, 1, 1)
