"""What label files say, and the cleaned records that are made from it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ..images import ImageHeader, orientation_steps, read_header
from .settings import Settings

EVERY_CLASS = -1  # the label of a region in which no class is trained or scored, such as KITTI's DontCare


class Object(NamedTuple):
    """As a label file states it."""

    name: str | None  # None for a region in which every class is ignored
    box: tuple[float, ...]  # x and y of two opposite corners
    ignore: bool = False
    mask: Any = None  # a list of polygons, or COCO's RLE
    area: float | None = None


@dataclass(slots=True)
class Entry:
    """An image, and what the file `source` says about it. Its `fault` stops only a split that uses it."""

    name: str
    image: Path | None  # None if it was not found
    source: Path
    objects: Sequence[Object] = ()
    size: tuple[float, float] = (0, 0)  # height and width; zeros if the file does not say
    classes: dict[str, int | None] | None = None  # those that are declared, with COCO's ids
    image_id: int | str | None = None
    fractions: bool = False  # coordinates are shares of the image's sides, as in YOLO
    fault: str = ""

    @property
    def path(self) -> Path:
        """The image, or the label file if that is missing."""
        return self.image or self.source


@dataclass(frozen=True, slots=True)
class Annotation:
    box: tuple[float, ...]  # left, top, right, bottom
    label: int
    ignore: bool
    mask: Any = None
    area: float | None = None  # as a COCO file states it
    unclipped: tuple[float, ...] | None = None  # the box as labelled, if it reached past the image


@dataclass(frozen=True, slots=True)
class Record:
    path: Path
    height: int
    width: int
    annotations: list[Annotation]
    image_id: int | str | None = None  # as a COCO file states it
    degenerate: tuple[Annotation, ...] = ()  # boxes that cover no part of the image


@dataclass
class Split:
    classes: list[str]
    origin: str
    held_out: bool = False  # we chose its images, as the folder has no validation split
    category_ids: dict[str, int] | None = None  # by class name; None unless the labels are COCO's
    records: list[Record] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, Path] = field(default_factory=dict)  # the first image with each kind of count

    def add(self, entry: Entry, labels: dict[str | None, int], settings: Settings) -> None:
        """`labels` gives each name its class."""
        header = read_header(path := entry.path)
        (height, width), objects = header.size, _as_displayed(entry, header, settings)
        kept: dict[tuple, Annotation] = {}
        degenerate, backwards = [], 0
        for name, (x, y, x2, y2), ignore, mask, area in objects:
            whole = min(x, x2), min(y, y2), max(x, x2), max(y, y2)
            backwards += x > x2 or y > y2
            if -1 <= min(whole) <= max(whole) <= 1 and any(edge % 1 for edge in whole):
                raise InputError(
                    f"{entry.source} has a box inside the first pixel of {path.name}, so its numbers look "
                    "normalised to 0..1. Multiply them by the image's width and height, or remove the box."
                )
            box = tuple(min(max(edge, 0.0), side) for edge, side in zip(whole, (width, height) * 2))
            if box[2] <= box[0] or box[3] <= box[1]:
                degenerate.append(Annotation(whole, labels[name], ignore, mask, area))
                continue
            key: tuple = whole, labels[name], ignore
            if key in kept and str(kept[key].mask) != str(mask):  # two objects that cross
                key += (len(kept),)
            kept[key] = Annotation(box, labels[name], ignore, mask, area, None if box == whole else whole)
        self.records.append(
            Record(path, height, width, list(kept.values()), entry.image_id, tuple(degenerate))
        )
        regions = sum(item.label == EVERY_CLASS for item in kept.values())
        unconfirmed = header.turned and not all(entry.size) and "exif" not in settings.keys
        counts = {
            "images": 1,
            "boxes": len(kept) - regions,
            "ignored regions": regions,
            "degenerate boxes dropped": len(degenerate),
            "repeated boxes dropped": len(objects) - len(kept) - len(degenerate),
            "boxes with reversed corners": backwards,
            "greyscale images": int(header.grey),
            "images with no boxes": int(len(kept) == regions),
            "images that EXIF turns": int(unconfirmed),
        }
        self.counts.update(counts)
        self.examples |= {what: path for what, count in counts.items() if count and what not in self.examples}

    def summary(self) -> str:
        return f"{self.origin}: " + ", ".join(
            f"{count} {what}" for what, count in self.counts.items() if count
        )


def _as_displayed(entry: Entry, header: ImageHeader, settings: Settings) -> Sequence[Object]:
    """The objects in the pixels of the upright image."""
    (height, width), (swap, mirror_x, mirror_y) = header.size, orientation_steps(header.orientation)
    stored = (width, height) if swap else (height, width)
    if all(entry.size) and entry.size not in (header.size, stored):
        raise InputError(
            f"{entry.source} says that {entry.image} is {entry.size[1]:g}x{entry.size[0]:g}, but it displays "
            f"as {width}x{height}. It was resized or rotated after labelling; restore it or its boxes."
        )
    if header.turned and entry.objects and stored in (header.size, entry.size) and not settings.texts("exif"):
        raise InputError(
            f"EXIF turns {entry.image}, and {entry.source} does not tell if the labelling tool did too. "
            f"To say, {settings.advice('exif: applied', 'exif: ignored')}. `doctor` draws the result."
        )
    turn = header.turned and settings.says("exif", "ignored")
    if not turn and not entry.fractions:
        return entry.objects

    def moved(values: Sequence[float]) -> list[float]:
        xs, ys = (values[1::2], values[::2]) if turn and swap else (values[::2], values[1::2])
        across, down = (width, height) if entry.fractions else (1, 1)
        xs = [width - x * across if turn and mirror_x else x * across for x in xs]
        ys = [height - y * down if turn and mirror_y else y * down for y in ys]
        return [value for point in zip(xs, ys) for value in point]

    return [  # an RLE mask is not turned, so a mask detector refuses it
        item._replace(
            box=bounds(moved(item.box)) if turn else tuple(moved(item.box)),
            mask=[np.array(moved(polygon)) for polygon in item.mask] if isinstance(item.mask, list) else None,
        )
        for item in entry.objects
    ]


def bounds(points: Sequence[float]) -> tuple[float, ...]:
    """The box around x, y, x, y and so on."""
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def around_rotated(box: tuple[float, ...], degrees: float) -> tuple[float, ...]:
    """CVAT writes a rotated box as the upright one, and an angle about its centre."""
    if not degrees:
        return box
    left, top, right, bottom = box
    x, y, width, height = (left + right) / 2, (top + bottom) / 2, abs(right - left), abs(bottom - top)
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    across, down = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    return x - across, y - down, x + across, y + down


def number(value: Any) -> float:
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{value!r:.40} is not a finite number")
    return result
