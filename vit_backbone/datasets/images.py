"""Reading and writing image files."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageStat, PngImagePlugin

from .. import limits
from ..errors import InputError
from ..files import PathLike, atomic_path, read_json, walk_files

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")  # that are written
# Folders are searched for these. One that Pillow cannot open is then reported, not passed over.
READ_SUFFIXES: tuple[str, ...] = (*SUFFIXES, ".jfif", ".jpe", ".mpo", ".jp2", ".j2k", ".jxl", ".gif", ".tga")
READ_SUFFIXES += (".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif")
BOXES_SUFFIX = ".boxes.jpg"  # of the pictures that `predict` writes
_DRAWING = "Drawn by vit-backbone"
# Ends a drawing whose format has no comment. It is an MP4 `free` box, and image decoders stop before it.
DRAWING_TRAILER = struct.pack(">I4s", 8 + len(_DRAWING), b"free") + _DRAWING.encode()
_ORIENTATION, _TIFF_WIDTH, _TIFF_HEIGHT = 0x0112, 256, 257  # tags
_NEARLY_WHITE = 230
_YOLO_RUN = re.compile(r"(^|/)runs/(classify|detect|obb|pose|segment|(train|val)/exp\d*)$")


class ImageHeader(NamedTuple):
    size: tuple[int, int]  # height, width
    grey: bool
    orientation: int  # EXIF's number, from 1 to 8

    @property
    def turned(self) -> bool:
        """Whether EXIF asks for a rotation or a mirror."""
        return self.orientation > 1


def orientation_steps(orientation: int) -> tuple[bool, bool, bool]:
    """From stored to displayed pixels: whether to swap x and y, then to mirror x, and to mirror y."""
    return orientation > 4, orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)


@contextmanager
def _opened(path: PathLike) -> Iterator[Image.Image]:
    try:  # given a name, Pillow maps a raw TIFF into memory, and scrambles one that EXIF turns
        with open(path, "rb") as file, Image.open(file) as image:
            limits.check_limit(
                image.width * image.height, limits.PIXELS, f"Pixels in {path}", "Scale it down."
            )
            yield image
    except FileNotFoundError as error:
        raise InputError(f"The image {path} does not exist.") from error
    except InputError:
        raise
    except Image.UnidentifiedImageError as error:
        raise InputError(f"Cannot read the image {path}: its format is unknown. Save it as PNG.") from error
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error


def _orientation(image: Image.Image) -> int:
    stated = image.getexif().get(_ORIENTATION, 1)
    return int(stated) if stated in range(1, 9) else 1


def read_header(path: PathLike, *, upright: bool = True) -> ImageHeader:
    with _opened(path) as image:
        orientation, size = _orientation(image), (image.height, image.width)
        if image.format == "TIFF":  # some versions of Pillow give its size as displayed
            size = image.getexif()[_TIFF_HEIGHT], image.getexif()[_TIFF_WIDTH]
        return ImageHeader(
            size[::-1] if upright and orientation > 4 else size, image.mode[0] in "1LIF", orientation
        )


def read_image(path: PathLike, *, upright: bool = True) -> np.ndarray:
    """RGB uint8 [H, W, 3]. `upright=False` keeps the sensor's own layout, which calibration refers to."""
    with _opened(path) as image:
        deep_colour = re.search(r"RGBA?;16[BLN]", str(getattr(image, "tile", "")))
        swap, mirror_x, mirror_y = orientation_steps(_orientation(image))  # which may clear `tile`
        decoded_upright = image.format == "TIFF"  # its decoders apply the orientation themselves
        pixels = np.asarray(_opaque(_in_eight_bits(image, path, bool(deep_colour))))
    mirrors = np.s_[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1]
    if upright and not decoded_upright:
        pixels = pixels.swapaxes(0, int(swap))[mirrors]
    elif decoded_upright and not upright:
        pixels = pixels[mirrors].swapaxes(0, int(swap))
    return np.array(pixels, order="C")


def _in_eight_bits(image: Image.Image, path: PathLike, deep_colour: bool) -> Image.Image:
    """Cameras store 10, 12 or 14 bits in 16, and do not say so. The brightest value tells which."""
    if deep_colour:
        import cv2  # Pillow keeps only the upper byte of each colour

        if (deep := cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
            raise OSError("it is cut off or damaged")
        values = deep[..., [2, 1, 0, 3][: deep.shape[2]]]
    elif image.mode[0] in "IF":
        values = np.asarray(image)
    else:
        return image
    if image.mode == "F" or values.min() < 0:
        raise InputError(f"{path} holds floats or negative values. Save it with 8 or 16 bits a channel.")
    colours = values[..., :3] if values.ndim == 3 else values
    bits = max(8, (int(colours.max()).bit_length() + 1) // 2 * 2)
    bits = bits if (colours % 257).any() else 16  # an 8-bit image that an editor widened, however dark
    return Image.fromarray(np.minimum(values >> (bits - 8), 255).astype(np.uint8))


def _opaque(image: Image.Image) -> Image.Image:
    """Transparent parts become white, as on a page, or black if all that shows is white."""
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = image.convert("RGBA")
        least, most = (alpha := image.getchannel("A")).getextrema()
        if least != most:  # an even alpha channel outlines nothing, and some renderers leave it at 0
            white = ImageStat.Stat(image.convert("L"), alpha).mean[0] > _NEARLY_WHITE
            image = Image.alpha_composite(Image.new("RGBA", image.size, "black" if white else "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")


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
    """Write a command's picture, with a mark by which later commands tell it from the user's images."""
    check_image_name(path)
    check_replaceable(path)
    text = PngImagePlugin.PngInfo()
    text.add_text("comment", _DRAWING)
    with atomic_path(path) as scratch:
        Image.fromarray(rgb).save(scratch, quality=90, comment=_DRAWING, pnginfo=text)
        if not is_drawing(scratch):
            scratch.write_bytes(scratch.read_bytes() + DRAWING_TRAILER)


def is_drawing(path: Path) -> bool:
    """Whether a picture or a video is one that a command drew."""
    with suppress(InputError), _opened(path) as image:
        if image.info.get("comment") in (_DRAWING, _DRAWING.encode()):
            return True
    with suppress(OSError), path.open("rb") as file:
        file.seek(-len(DRAWING_TRAILER), os.SEEK_END)
        if file.read() == DRAWING_TRAILER:
            return True
    return path.name.endswith(BOXES_SUFFIX) or _is_listed_prediction(path)


def _is_listed_prediction(path: Path) -> bool:
    """A picture or a video with no mark, which the predictions.json that was written just after it names."""
    if path.stem == "predictions":
        with suppress(InputError, OSError, KeyError, TypeError):
            later = (listing := path.with_suffix(".json")).stat().st_mtime - path.stat().st_mtime
            return 0 <= later < 60 and read_json(listing)["picture"].endswith(path.name)
    return False


def check_replaceable(path: PathLike) -> None:
    """A picture or a video may replace only one that a command drew."""
    if os.path.isfile(path) and os.path.getsize(path) and not is_drawing(Path(path)):
        raise InputError(f"{path} exists, and vit-backbone did not draw it. Choose another -o, or remove it.")


def is_output(folder: Path) -> bool:
    """Whether a folder is one that mmengine or Ultralytics fills with plots and predictions."""
    return folder.name in ("work_dirs", "vis_data") or bool(_YOLO_RUN.search(folder.as_posix()))


def find_images(folder: Path) -> list[Path]:
    """The images in a folder and its subfolders, without hidden files and what our commands wrote."""
    return [path for path in walk_files(folder, READ_SUFFIXES, is_output) if not is_drawing(path)]


def list_images(folder: Path) -> list[Path]:
    """The images in a folder, by name, without the hidden files that operating systems leave."""
    return sorted(p for p in folder.iterdir() if p.suffix.lower() in READ_SUFFIXES and p.name[0] != ".")
