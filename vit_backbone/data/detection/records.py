"""Annotated images, cleaned and counted."""

import math
import zlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import InputError
from ..images import read_header


@dataclass(frozen=True)
class Annotation:
    box: tuple[float, ...]  # left, top, right, bottom
    label: int
    ignore: bool
    mask: Any = None


@dataclass(frozen=True)
class Record:
    path: Path
    height: int
    width: int
    annotations: list[Annotation]


@dataclass
class Split:
    classes: list[str]
    origin: str
    records: list[Record] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def add(
        self, path: Path, stated: tuple[float, float], annotations: list[Annotation], source: Path
    ) -> None:
        """Add an image whose annotations state its (height, width), or zeros."""
        (height, width), grey, _ = read_header(path)
        if all(stated) and stated != (height, width):
            raise InputError(
                f"{source} says that {path.name} is {stated[1]:g}x{stated[0]:g}, but it displays as "
                f"{width}x{height}. It was resized or rotated after labelling; restore it or its boxes."
            )
        kept = []
        for item in annotations:
            box = tuple(min(max(v, 0.0), limit) for v, limit in zip(item.box, (width, height) * 2))
            if box[2] > box[0] and box[3] > box[1]:
                kept.append(Annotation(box, item.label, item.ignore, item.mask))
        self.records.append(Record(path, height, width, kept))
        self.counts.update(
            {
                "images": 1,
                "boxes": len(kept),
                "degenerate boxes dropped": len(annotations) - len(kept),
                "greyscale images": int(grey),
                "images with no boxes": int(not kept),
            }
        )

    def summary(self) -> str:
        return f"{self.origin}: " + ", ".join(f"{count} {what}" for what, count in self.counts.items())


def number(value: Any) -> float:
    if not math.isfinite(result := float(value)):
        raise ValueError(f"{value!r} is not a finite number")
    return result


def hold_out(names: list[str], split: str) -> set[str]:
    """For data with no split: a fifth of the names for validation and test, the same on every run."""
    shuffled = sorted(names, key=lambda name: (zlib.crc32(name.encode()), name))
    cut = max(len(names) // 5, 1)
    return set(shuffled[cut:] if split == "train" else shuffled[:cut])
