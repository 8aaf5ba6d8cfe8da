"""Samples of a 2D dataset with their boxes, as training will see them."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..datasets.detection.records import EVERY_CLASS, Record, Split
from ..datasets.images import read_image
from .canvas import blank, captioned, draw_boxes_2d, tile

_COLUMNS = 4
_HEIGHT, _WIDTH = 300, 400


def _samples(records: Sequence[Record], count: int) -> list[Record]:
    """Evenly spaced images, after one for each class, from the rarest."""
    with_class: dict[int, list[int]] = {}
    for index, record in enumerate(records):
        for label in {item.label for item in record.annotations}:
            with_class.setdefault(label, []).append(index)
    rarest = [indices[0] for indices in sorted(with_class.values(), key=len)]
    spaced = np.linspace(0, len(records) - 1, count).round().astype(int).tolist()
    return [records[index] for index in list(dict.fromkeys(rarest + spaced))[:count]]


def _picture(record: Record, classes: list[str], split: str) -> np.ndarray:
    scale = min(_HEIGHT / record.height, _WIDTH / record.width)
    height, width = (max(round(side * scale), 1) for side in (record.height, record.width))
    image = blank(height, _WIDTH)
    image[:, :width] = cv2.resize(read_image(record.path), (width, height), interpolation=cv2.INTER_AREA)
    boxes = [
        {
            "box": [edge * scale for edge in item.box],
            "label": "ignored" if item.ignore or item.label == EVERY_CLASS else classes[item.label],
        }
        for item in record.annotations
    ]
    return captioned(draw_boxes_2d(image, boxes), f"{split}: {record.path.name}")


def dataset_sheet(splits: dict[str, Split]) -> np.ndarray:
    """Two rows of training images, and a row for each other split."""
    rows = []
    for name, split in splits.items():
        chosen = _samples(split.records, _COLUMNS * (2 if name == "train" else 1))
        rows.append(tile([_picture(record, split.classes, name) for record in chosen], _COLUMNS))
    return tile(rows, 1)
