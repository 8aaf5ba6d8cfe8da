"""Reading and writing image files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from .. import limits
from ..errors import InputError
from ..files import PathLike, atomic_path

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_ORIENTATION = 0x0112


class ImageHeader(NamedTuple):
    size: tuple[int, int]  # height, width
    grey: bool
    turned: bool  # whether EXIF asks for a rotation or a mirror


@contextmanager
def _opened(path: PathLike) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            limits.check_limit(
                image.width * image.height, limits.PIXELS, f"Pixels in {path}", "Scale it down."
            )
            yield image
    except FileNotFoundError as error:
        raise InputError(f"The image {path} does not exist.") from error
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error


def read_header(path: PathLike, *, upright: bool = True) -> ImageHeader:
    with _opened(path) as image:
        orientation = image.getexif().get(_ORIENTATION, 1)
        width, height = image.size[::-1] if upright and orientation > 4 else image.size
        return ImageHeader((height, width), image.mode[0] in "1LIF", orientation > 1)


def read_image(path: PathLike, *, upright: bool = True) -> np.ndarray:
    """RGB uint8 [H, W, 3]. `upright=False` keeps the sensor's own layout, which calibration refers to."""
    with _opened(path) as opened:
        image = (ImageOps.exif_transpose(opened) or opened) if upright else opened
        if image.mode == "F":
            raise InputError(f"{path} holds floats of unknown range. Save it with 8 or 16 bits a channel.")
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode == "P":  # Pillow warns when it drops a palette's transparency itself
            image = image.convert("RGBA")
        return np.array(image.convert("RGB"))


def check_image_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} must end in one of {', '.join(SUFFIXES)}.")


def write_image(path: PathLike, rgb: np.ndarray) -> None:
    check_image_name(path)
    with atomic_path(path) as scratch:
        Image.fromarray(rgb).save(scratch, quality=90)


def list_images(folder: Path) -> list[Path]:
    """The images in a folder, by name, without the hidden files that operating systems leave."""
    return sorted(p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and not p.name.startswith("."))
