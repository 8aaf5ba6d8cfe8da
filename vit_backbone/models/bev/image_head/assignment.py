"""Which box each cell of each image shows."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..records import Targets
from .rays import Rays, width_across

_FALL = 3.0  # the heat at a box's outline is exp(-_FALL)
_LEAST_RADIUS = 0.75  # cells, so that a thin box still has one
_NEAREST = 0.5  # metres


class Assignment(NamedTuple):
    """Fields are [batch, cameras, cells]."""

    box: Tensor  # an index into the targets; it means nothing where the heat is 0
    heat: Tensor  # 1 on the cell nearest each box's centre among those that show it, and less round that
    share: Tensor  # of its box's heat in that image


@torch.no_grad()
def assign(rays: Rays, real: Tensor, targets: Targets) -> Assignment:
    """A box covers an ellipse in the image, and nearer boxes hide farther ones."""
    nearest, radii, boxes, first = [], [], [], 0
    for chunk, mask in targets.chunks():
        distance, radius = _ellipses(rays, chunk)
        shown = (radius < 1) & (distance > _NEAREST) & mask[:, None, None] & real[..., None]
        distance, box = distance.where(shown, torch.inf).min(-1, keepdim=True)
        nearest.append(distance)
        radii.append(radius.gather(-1, box))
        boxes.append(box + first)
        first += mask.shape[1]
    distance, best = torch.cat(nearest, -1).min(-1, keepdim=True)
    box, radius = (torch.cat(parts, -1).gather(-1, best)[..., 0] for parts in (boxes, radii))
    heat = torch.exp(-_FALL * radius.clamp(max=1)) * distance[..., 0].isfinite()
    for_each_box = heat.new_zeros(*heat.shape[:2], first)
    heat = heat / for_each_box.scatter_reduce(2, box, heat, "amax").gather(2, box).clamp(min=1e-6)
    return Assignment(box, heat, heat / for_each_box.scatter_add(2, box, heat).gather(2, box).clamp(min=1e-6))


def _ellipses(rays: Rays, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """[batch, cameras, cells, K]: metres along each line to each centre, and the squared miss in radii."""
    boxes = boxes[:, None, None]
    to_centre = boxes[..., :3] - rays.origin[:, :, :1, None]
    distance, across, above = (
        sum((axis[..., i, None] * to_centre[..., i] for i in (1, 2)), axis[..., :1] * to_centre[..., 0])
        for axis in (rays.direction, rays.right, rays.up)
    )
    least = _LEAST_RADIUS * rays.angle * distance.abs()
    half_width = (width_across(boxes, rays.right[..., None, :]) / 2).maximum(least)
    return distance, (across / half_width) ** 2 + (above / (boxes[..., 5] / 2).maximum(least)) ** 2
