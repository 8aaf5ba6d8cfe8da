"""What the box heads regress, beside the centre on the ground."""

from typing import NamedTuple

import torch
from torch import Tensor

CODE = 10  # x, y, z, log length, log width, log height, sin and cos of yaw, velocity x and y
_WEIGHTS = (1.0, 1.0, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.05, 0.05)


class Targets(NamedTuple):
    boxes: Tensor  # [K, 9]
    labels: Tensor  # [K]


class Detections(NamedTuple):
    boxes: Tensor
    labels: Tensor
    scores: Tensor


def encode(boxes: Tensor) -> Tensor:
    yaw = boxes[:, 6:7]
    return torch.cat([boxes[:, :3], boxes[:, 3:6].log(), yaw.sin(), yaw.cos(), boxes[:, 7:9]], 1)


def decode(code: Tensor) -> Tensor:
    yaw = torch.atan2(code[:, 6:7], code[:, 7:8])
    return torch.cat([code[:, :3], code[:, 3:6].clamp(-5, 5).exp(), yaw, code[:, 8:]], 1)


def code_errors(predicted: Tensor, boxes: Tensor) -> Tensor:
    """[K] weighted L1 errors. An unknown (NaN) velocity adds nothing."""
    target = encode(boxes)
    errors = (predicted - target.nan_to_num()).abs() * target.isfinite()
    return (errors * errors.new_tensor(_WEIGHTS)).sum(1)
