"""Text, lines and layout."""

import colorsys
import math
import zlib
from collections.abc import Sequence

import cv2
import numpy as np

from . import lettering

Colour = tuple[int, ...]
BACKGROUND = (24, 26, 30)
_KNOWN = {"car": (255, 170, 30), "truck": (255, 80, 200), "pedestrian": (40, 220, 255)}
_KNOWN |= {"left": (90, 255, 120), "straight": (255, 255, 255), "right": (255, 90, 80)}
_KNOWN |= {"ignored": (190, 190, 190)}
_GAP = 4


def colour_of(label: str) -> Colour:
    hue = zlib.crc32(label.encode(errors="replace")) % 360 / 360
    saturation = 0.55 if 0.6 < hue < 0.8 else 0.8  # a deep blue cannot be read on the dark background
    return _KNOWN.get(label) or tuple(round(255 * v) for v in colorsys.hsv_to_rgb(hue, saturation, 1))


def write(image: np.ndarray, text: str, x: float, y: float, colour: Colour = (255, 255, 255)) -> None:
    """Text on a dark label whose top left corner is at (x, y)."""
    ink = np.pad(lettering.render(text), ((0, 0), (3, 3)))[..., None]
    left, top = int(np.clip(x, 0, max(image.shape[1] - ink.shape[1], 0))), max(int(y), 0)
    label = image[top : top + ink.shape[0], left : left + ink.shape[1]]
    ink = ink[: label.shape[0], : label.shape[1]]
    label[:] = (ink * colour + (1 - ink) * BACKGROUND).round()


def segments(image: np.ndarray, ends: np.ndarray, colour: Colour, thickness: int = 1) -> None:
    """Lines [N, 2, 2] between pixel positions."""
    if len(ends):
        lines = list((ends.clip(-1e5, 1e5) * 16).round().astype(np.int32))
        cv2.polylines(image, lines, False, colour, thickness, cv2.LINE_AA, 4)


def blank(height: int, width: int) -> np.ndarray:
    return np.full((height, width, 3), BACKGROUND, np.uint8)


def tile(images: Sequence[np.ndarray], columns: int) -> np.ndarray:
    """A grid whose rows and columns are as large as their largest picture."""
    rows = math.ceil(len(images) / columns)
    heights = [max(i.shape[0] for i in images[r * columns : (r + 1) * columns]) + _GAP for r in range(rows)]
    widths = [max(i.shape[1] for i in images[c::columns]) + _GAP for c in range(min(columns, len(images)))]
    sheet = blank(sum(heights) - _GAP, sum(widths) - _GAP)
    for index, image in enumerate(images):
        top, left = sum(heights[: index // columns]), sum(widths[: index % columns])
        sheet[top : top + image.shape[0], left : left + image.shape[1]] = image
    return sheet


def captioned(image: np.ndarray, text: str) -> np.ndarray:
    caption = blank(20, image.shape[1])
    write(caption, text, 0, 1)
    return np.vstack([caption, image])


def draw_boxes_2d(image: np.ndarray, boxes: Sequence[dict]) -> np.ndarray:
    """Each has a `box` and a `label`, and may have a `score` and a `segmentation` in COCO's RLE."""
    image = image.copy()
    for box in boxes:
        if "segmentation" in box:
            _draw_mask(image, box["segmentation"], colour_of(box["label"]))
    for box in boxes:
        left, top, right, bottom = map(round, box["box"])
        cv2.rectangle(image, (left, top), (right, bottom), colour_of(box["label"]), 2)
    # Without scores, one name for each class is enough. Above its box, a name hides no small object.
    for box in [box for box in boxes if "score" in box] or {box["label"]: box for box in boxes}.values():
        text = f"{box['label']} {box['score']:.2f}" if "score" in box else box["label"]
        write(image, text, box["box"][0], box["box"][1] - lettering.HEIGHT, colour_of(box["label"]))
    return image


def _draw_mask(image: np.ndarray, rle: dict, colour: Colour) -> None:
    from pycocotools.mask import decode  # comes with mmdet, as every mask does

    mask = np.ascontiguousarray(decode(rle))
    image[mask > 0] = image[mask > 0] // 2 + np.array(colour, np.uint8) // 2
    cv2.drawContours(image, cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0], -1, colour)
