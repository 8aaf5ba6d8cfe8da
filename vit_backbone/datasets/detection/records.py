"""Annotated images, cleaned and counted."""

import math
import zlib
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...errors import InputError
from ..images import read_header

EVERY_CLASS = -1  # the label of a region in which no class is trained or scored, such as KITTI's DontCare


@dataclass(frozen=True, slots=True)
class Annotation:
    box: tuple[float, ...]  # left, top, right, bottom
    label: int
    ignore: bool
    mask: Any = None  # a list of polygons, or COCO's RLE
    area: float | None = None  # as a COCO file states it
    unclipped: tuple[float, ...] | None = None  # the box as labelled, if it reached past the image


@dataclass(frozen=True, slots=True)
class Labels:
    """What a label file says about one image."""

    annotations: list[Annotation]
    size: tuple[float, float] = (0, 0)  # height and width; zeros if the file does not say
    image_id: int | str | None = None
    fractions: bool = False  # coordinates are shares of the image's sides, as in YOLO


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
    records: list[Record] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    category_ids: dict[str, int] | None = None  # by class name; None unless the labels are COCO's

    def add(self, path: Path, labels: Labels, source: Path) -> None:
        """Add an image with the labels that the file `source` gives it."""
        (height, width), grey, _ = read_header(path)
        if all(labels.size) and labels.size != (height, width):
            raise InputError(
                f"{source} says that {path.name} is {labels.size[1]:g}x{labels.size[0]:g}, but it displays "
                f"as {width}x{height}. It was resized or rotated after labelling; restore it or its boxes."
            )
        kept, degenerate = [], []
        for item in labels.annotations:
            if labels.fractions:
                item = _in_pixels(item, height, width)
            box = tuple(min(max(v, 0.0), limit) for v, limit in zip(item.box, (width, height) * 2))
            if box[2] <= box[0] or box[3] <= box[1]:
                degenerate.append(item)
            else:
                kept.append(item if box == item.box else replace(item, box=box, unclipped=item.box))
        self.records.append(Record(path, height, width, kept, labels.image_id, tuple(degenerate)))
        regions = sum(item.label == EVERY_CLASS for item in kept)
        self.counts.update(
            {
                "images": 1,
                "boxes": len(kept) - regions,
                "degenerate boxes dropped": len(degenerate),
                "greyscale images": int(grey),
                "images with no boxes": int(len(kept) == regions),
            }
        )
        if regions:
            self.counts["ignored regions"] += regions

    def summary(self) -> str:
        return f"{self.origin}: " + ", ".join(f"{count} {what}" for what, count in self.counts.items())


def _in_pixels(item: Annotation, height: int, width: int) -> Annotation:
    box = tuple(share * side for share, side in zip(item.box, (width, height) * 2))
    mask = item.mask and [(polygon.reshape(-1, 2) * (width, height)).ravel() for polygon in item.mask]
    return replace(item, box=box, mask=mask)


def number(value: Any) -> float:
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{value!r:.40} is not a finite number")
    return result


def hold_out(names: list[str], split: str) -> set[str]:
    """For data with no split: a fifth of the names for validation and test, the same on every run."""
    shuffled = sorted(names, key=lambda name: (zlib.crc32(name.encode(errors="replace")), name))
    cut = max(len(names) // 5, 1)
    return set(shuffled[cut:] if split == "train" else shuffled[:cut])
