"""Takes the place of two Python modules of mmcv, which call torch.cuda before they reach a compiled op."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...tensors import widened
from .rotated import turned

REPLACES = ("mmcv.ops.furthest_point_sample", "mmcv.ops.points_in_boxes")


@torch.no_grad()
def _furthest(clouds: Tensor, count: int, distances: Callable[[Tensor], Tensor]) -> Tensor:
    """Starts from point 0. `distances` is given the chosen point's row in each cloud."""
    batch = torch.arange(len(clouds), device=clouds.device)
    chosen, nearest = [torch.zeros_like(batch)], torch.full_like(clouds[..., 0], torch.inf)
    for _ in range(count - 1):
        nearest = nearest.minimum(distances(clouds[batch, chosen[-1]]))
        chosen.append(nearest.argmax(1))
    return torch.stack(chosen, 1).int()


def furthest_point_sample(points: Tensor, count: int) -> Tensor:
    """[batch, points, 3] to indices [batch, count]."""
    points = widened(points)
    return _furthest(points, count, lambda point: (points - point[:, None]).square().sum(-1))


def furthest_point_sample_with_dist(distances: Tensor, count: int) -> Tensor:
    """[batch, points, points] to indices [batch, count]."""
    return _furthest(distances, count, lambda row: row)


def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """[batch, points, boxes], 1 for a point inside. A box is its bottom centre, its size and its yaw."""
    offsets, boxes = widened(points)[:, :, None] - boxes[:, None, :, :3], widened(boxes)[:, None]
    within_sides = (turned(offsets[..., :2], -boxes[..., 6]).abs() < boxes[..., 3:5] / 2).all(-1)
    return (within_sides & (offsets[..., 2] >= 0) & (offsets[..., 2] <= boxes[..., 5])).int()


points_in_boxes_cpu = points_in_boxes_all


def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    """[batch, points], the first box that holds each point, or -1."""
    return torch.nn.functional.pad(points_in_boxes_all(points, boxes), (1, 0)).argmax(-1).int() - 1
