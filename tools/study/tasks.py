"""The study's two tasks, as small images in memory."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vit_backbone.datasets.detection import read_split
from vit_backbone.datasets.images import read_image
from vit_backbone.datasets.scenes.capture import Scene
from vit_backbone.vit.images import fit_image

_NEAREST, _BANDS = 14.0, 4


class Examples(NamedTuple):
    images: Tensor  # uint8, at twice the training size
    labels: Tensor


def cells(bccd: Path, split: str) -> Examples:
    """BCCD's boxes, cropped and scaled to a square, with equally many of each class."""
    crops: dict[int, list[Tensor]] = {}
    for record in read_split(bccd, split).records:
        image = torch.from_numpy(read_image(record.path)).permute(2, 0, 1)
        for item in record.annotations:
            left, top, right, bottom = map(round, item.box)
            if min(right - left, bottom - top) > 4:
                crops.setdefault(item.label, []).append(fit_image(image[:, top:bottom, left:right], (64, 64)))
    count = min(map(len, crops.values()))
    images = [own[index * len(own) // count] for _, own in sorted(crops.items()) for index in range(count)]
    return Examples(torch.stack(images), torch.arange(len(crops)).repeat_interleave(count))


def places(stream: str, scenes: int) -> Examples:
    """Generated views. The label is the quarter of the width that holds the nearest vehicle's centre."""
    images, labels = [], []
    for number in range(scenes):
        frame = Scene(0, stream, number, 1, (72, 128)).frame(0)
        centres = frame.boxes[torch.from_numpy(np.isin(frame.annotations.labels, ("car", "truck"))), :3]
        for image, pixels, visible in zip(frame.images, *frame.rig.project(centres)):
            distances = centres.norm(dim=1).where(visible, torch.inf)
            if (distances < _NEAREST).any():
                images.append(image[:, 8:])
                labels.append(int((pixels[distances.argmin(), 0] + 0.5) * _BANDS / 128))
    return Examples(torch.stack(images), torch.tensor(labels))
