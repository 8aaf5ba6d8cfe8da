"""The checks on the encoder's input."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import limits
from ..errors import InputError
from ..tensors import cpu_autocast_enabled, is_capturing
from .images import grid_of
from .spec import ViTSpec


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


def check_input(images: Tensor, image_grids: Tensor | None, spec: ViTSpec, weight: Tensor) -> None:
    """`weight` is any of the model's, and shows its device and dtype."""
    check_images(images)
    if not is_capturing():
        rows, columns = grid_of(images, spec.patch)
        limits.check_limit(rows * columns, limits.TOKENS, "Tokens in an image", "Scale the images down.")
        if spec.positions == "relative":
            entries, fix = (
                spec.heads * (rows * columns) ** 2,
                "Scale the images down, or use rotary positions.",
            )
            limits.check_limit(entries, limits.SCORES, "Entries in the relative bias", fix)
    if images.device != weight.device:
        raise InputError(f"images are on {images.device} and the model on {weight.device}; move one.")
    if images.dtype != weight.dtype and (
        images.dtype == torch.float64 or not (torch.is_autocast_enabled() or cpu_autocast_enabled())
    ):
        raise InputError(
            f"images have dtype {images.dtype} and the model {weight.dtype}. Use images.to({weight.dtype})."
        )
    if image_grids is not None:
        _check_image_grids(image_grids, images, spec.patch)


def _check_image_grids(grids: Tensor, images: Tensor, patch: int) -> None:
    shape = (*images.shape[:-3], 2)
    if (
        not isinstance(grids, Tensor)
        or grids.shape != shape
        or grids.is_floating_point()
        or grids.device != images.device
    ):
        raise InputError(f"image_grids must be an integer tensor {list(shape)} on {images.device}.")
    if grids.device.type == "cpu" and not is_capturing():  # a GPU would have to wait
        whole = grid_of(images, patch)
        if (grids < 1).any() or (grids > torch.tensor(whole)).any():
            raise InputError(
                f"image_grids counts patches, not pixels, so each must be from (1, 1) to {whole}."
            )


def check_blocks(blocks: Sequence[int], spec: ViTSpec) -> list[int]:
    """The same blocks, counted from the first."""
    if any(not -spec.depth <= index < spec.depth for index in blocks):
        raise InputError(f"blocks must be in 0..{spec.depth - 1}, not {tuple(blocks)}.")
    return [index % spec.depth for index in blocks]
