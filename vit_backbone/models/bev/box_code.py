"""What the box heads regress, beside the centre on the ground."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...tensors import upload

# x, y, z; log length, width and height; velocity x and y; sin and cos of yaw, and of twice the yaw.
# Twice the yaw gives a box's axis, which stays learnable while its front and back are still confused.
_WEIGHTS = (1.0, 1.0, 0.5, 0.5, 0.5, 0.5, 0.05, 0.05, 0.5, 0.5, 1.0, 1.0)
CODE = len(_WEIGHTS)
MAX_BOXES = 300  # that a head predicts for a sample


class Detections(NamedTuple):
    boxes: Tensor  # [batch, K, 9], best first
    labels: Tensor  # [batch, K]
    scores: Tensor  # [batch, K]


def best_first(found: Detections, kept: Tensor) -> Detections:
    """The boxes that are not `kept` [batch, K] score 0, and go to the end."""
    scores, order = (found.scores * kept).topk(found.scores.shape[1])
    return Detections(pick(found.boxes, order), found.labels.gather(1, order), scores)


def duplicates(covers: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """For boxes that are best first, and whether each `covers` [batch, K, K] each other one.

    Returns the pairs [batch, better, worse] that are of one class, and the boxes [batch, K] that stay.
    """
    order = torch.arange(labels.shape[1], device=labels.device)
    pairs = covers & (labels[:, None] == labels[..., None]) & (order[:, None] < order)
    return pairs, ~(pairs & ~pairs.any(1)[..., None]).any(1)  # a box that is covered removes nothing


def heading_code(yaw: Tensor) -> Tensor:
    """[..., 1] to [..., 4]."""
    return torch.cat([yaw.sin(), yaw.cos(), (2 * yaw).sin(), (2 * yaw).cos()], -1)


def heading_of(code: Tensor) -> Tensor:
    sin, cos, sin_twice, cos_twice = code.split(1, -1)
    axis = torch.atan2(sin_twice, cos_twice) / 2
    sign = torch.where(sin * axis.sin() + cos * axis.cos() < 0, -1, 1)
    return torch.atan2(sign * axis.sin(), sign * axis.cos())


def encode(boxes: Tensor) -> Tensor:
    return torch.cat(
        [boxes[..., :3], boxes[..., 3:6].log(), boxes[..., 7:9], heading_code(boxes[..., 6:7])], -1
    )


def decode(code: Tensor) -> Tensor:
    size, yaw = code[..., 3:6].clamp(-5, 5).exp(), heading_of(code[..., 8:])
    return torch.cat([code[..., :3], size, yaw, code[..., 6:8]], -1)


def code_errors(predicted: Tensor, target: Tensor) -> Tensor:
    """[...] weighted L1 errors between codes. An unknown (NaN) velocity adds nothing."""
    errors = (predicted - target.nan_to_num()).abs() * target.isfinite()
    return (errors * upload(_WEIGHTS, errors.device)).sum(-1)


def pick(rows: Tensor, indices: Tensor) -> Tensor:
    """From rows [..., count, width], those at indices [..., K]."""
    return rows.gather(-2, indices[..., None].expand(*indices.shape, rows.shape[-1]))
