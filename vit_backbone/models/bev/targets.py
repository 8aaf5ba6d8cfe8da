"""The boxes that a batch is trained on, as padded tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...geometry.boxes import Boxes
from ...tensors import upload

BOXES_AT_ONCE = 128  # where every cell or ray meets every box, this bounds the memory


class Targets(NamedTuple):
    boxes: Tensor  # [batch, K, 9]; padding is a unit cube at the origin, so that its terms are finite
    labels: Tensor  # [batch, K]
    mask: Tensor  # [batch, K], True for the real ones

    @classmethod
    def of(cls, samples: Sequence[Boxes], classes: Sequence[str], device: torch.device) -> "Targets":
        """Each sample's boxes of these classes."""
        samples = [boxes[np.isin(boxes.labels, classes)] for boxes in samples]
        shape = (len(samples), max(1, *map(len, samples)))
        values = np.tile(np.array([0, 0, 0, 1, 1, 1, 0, 0, 0], np.float32), (*shape, 1))
        labels = np.full(shape, -1)
        for index, boxes in enumerate(samples):
            values[index, : len(boxes)] = boxes.values
            labels[index, : len(boxes)] = [classes.index(label) for label in boxes.labels]
        return cls(*(upload(torch.from_numpy(x), device) for x in (values, labels.clip(0), labels >= 0)))

    def chunks(self) -> list["Targets"]:
        return [Targets(*fields) for fields in zip(*(field.split(BOXES_AT_ONCE, 1) for field in self))]


def in_box_axes(vectors: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The parts of vectors [..., 2+] along the length and the width of boxes [..., 7+]."""
    x, y, cos, sin = vectors[..., 0], vectors[..., 1], boxes[..., 6].cos(), boxes[..., 6].sin()
    return x * cos + y * sin, y * cos - x * sin
