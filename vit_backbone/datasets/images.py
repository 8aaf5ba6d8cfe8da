"""Reading and writing image files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from .. import limits
from ..errors import InputError
from ..files import PathLike, atomic_path, walk_files

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
# Folders are searched for these too. One that Pillow cannot open is then reported, not passed over.
READ_SUFFIXES = (*SUFFIXES, ".jfif", ".jp2", ".gif", ".ppm", ".pgm", ".avif", ".heic", ".heif")
BOXES_SUFFIX = ".boxes.jpg"  # of the pictures that `predict` writes
_DRAWING = "Drawn by vit-backbone"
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
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, Image.DecompressionBombError) as error:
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


def check_whole(path: PathLike) -> None:
    """Raise if a file is cut off or damaged. A JPEG is decoded at an eighth of its size."""
    with _opened(path) as image:
        image.draft(None, (1, 1))
        image.load()


def check_image_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} must end in one of {', '.join(SUFFIXES)}.")


def write_image(path: PathLike, rgb: np.ndarray) -> None:
    check_image_name(path)
    with atomic_path(path) as scratch:
        Image.fromarray(rgb).save(scratch, quality=90)


def write_drawing(path: PathLike, rgb: np.ndarray) -> None:
    """Write a command's picture, with a comment by which later commands tell it from the user's images."""
    check_image_name(path)
    text = PngImagePlugin.PngInfo()
    text.add_text("comment", _DRAWING)
    with atomic_path(path) as scratch:
        Image.fromarray(rgb).save(scratch, quality=90, comment=_DRAWING, pnginfo=text)


def is_drawing(path: Path) -> bool:
    if path.name.endswith(BOXES_SUFFIX):
        return True
    try:
        with _opened(path) as image:
            return image.info.get("comment") in (_DRAWING, _DRAWING.encode())
    except InputError:
        return False


def find_images(folder: Path) -> list[Path]:
    """The images in a folder and its subfolders, without hidden files and our own drawings."""
    return [path for path in walk_files(folder, READ_SUFFIXES) if not is_drawing(path)]


def list_images(folder: Path) -> list[Path]:
    """The images in a folder, by name, without the hidden files that operating systems leave."""
    return sorted(p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and not p.name.startswith("."))
