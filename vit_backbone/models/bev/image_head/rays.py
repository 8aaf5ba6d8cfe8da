"""Lines of sight, and boxes described from one, so that the description holds for any camera."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ....geometry.cameras import Cameras
from ..box_code import heading_code, heading_of, pick
from ..records import in_box_axes

# A box as seen along a line of sight. Only its height in the image says how far away it is.
# The first two numbers are metres from the line to the box's centre: to the right in the image, and up
LOG_CELLS = slice(2, 3)  # the log of the box's height in cells
LOG_SIZE = slice(3, 6)
HEADING = slice(6, 10)  # against the line
DESCRIPTION = 10
LOG_UNCERTAINTY = slice(10, 11)  # a prediction adds how far off its distance may be, as a share of it
CODE = 11


class Rays(NamedTuple):
    """A line through each cell of each image. Fields are [batch, cameras, cells, ...], in the ego frame."""

    origin: Tensor  # [..., 3]
    direction: Tensor  # [..., 3], of unit length like the next two
    right: Tensor  # level, and towards the image's right, even if the image is mirrored
    up: Tensor
    angle: Tensor  # [..., 1]: radians from one row of cells to the next
    stretch: Tensor  # [..., 1]: the log of a cell's angular width over its height

    @classmethod
    def through(cls, cameras: Cameras, shape: tuple[int, int], side: float) -> "Rays":
        """For a map of this shape, whose cells have a side of `side` pixels."""
        device = cameras.intrinsics.device
        rows, columns = ((torch.arange(count, device=device) + 0.5) * side - 0.5 for count in shape)
        x, y = (axis.flatten() for axis in torch.meshgrid(columns, rows, indexing="xy"))
        ray, beside, below = (
            cameras.rays(torch.stack(pixels, -1)) for pixels in ((x, y), (x + side, y), (x, y + side))
        )
        beside, below = beside - ray, below - ray
        handedness = (torch.linalg.cross(beside, below) * ray).sum(-1, keepdim=True).sign()
        right = F.normalize(torch.stack([ray[..., 1], -ray[..., 0], 0 * ray[..., 2]], -1), dim=-1)
        width, height = (step.norm(dim=-1, keepdim=True).clamp(min=1e-6) for step in (beside, below))
        origin = cameras.origins[:, :, None].expand_as(ray)
        return cls(
            origin, ray, right * handedness, torch.linalg.cross(right, ray), height, (width / height).log()
        )

    def at(self, cells: Tensor) -> "Rays":
        """The lines of cells [batch, cameras, K]."""
        return Rays(*(pick(field, cells) for field in self))

    def _level_axes(self) -> tuple[Tensor, Tensor]:
        return F.normalize(self.direction[..., :2], dim=-1), self.right[..., :2]

    def describe(self, boxes: Tensor) -> Tensor:
        """A box [..., 7+] for each line, to [..., DESCRIPTION]."""
        to_centre = boxes[..., :3] - self.origin
        distance, across, above = (_dot(to_centre, axis) for axis in (self.direction, self.right, self.up))
        cells = boxes[..., 5:6] / (distance.clamp(min=0.1) * self.angle)
        front = torch.cat([boxes[..., 6:7].cos(), boxes[..., 6:7].sin()], -1)
        away, aside = (_dot(front, axis) for axis in self._level_axes())
        return torch.cat(
            [across, above, cells.log(), boxes[..., 3:6].log(), heading_code(torch.atan2(aside, away))], -1
        )

    def log_distance(self, code: Tensor) -> Tensor:
        """[..., 1], along the line, from the box's height in metres and in cells.

        Where it meets the ground is no help: slopes and the car's pitch make that the worse guide.
        """
        return code[..., 5:6] - code[..., LOG_CELLS] - self.angle.log()

    def boxes(self, code: Tensor) -> Tensor:
        """A description or a prediction for each line, to boxes [..., 7]."""
        heading, (away, aside) = heading_of(code[..., HEADING]), self._level_axes()
        front = heading.cos() * away + heading.sin() * aside
        yaw = torch.atan2(front[..., 1:], front[..., :1])
        along = self.log_distance(code).clamp(max=7).exp() * self.direction
        centre = self.origin + along + code[..., :1] * self.right + code[..., 1:2] * self.up
        return torch.cat([centre, code[..., LOG_SIZE].clamp(-5, 5).exp(), yaw], -1)


def width_across(boxes: Tensor, direction: Tensor) -> Tensor:
    """How far boxes [..., 7+] extend along a level unit direction [..., 2+]."""
    along, across = in_box_axes(direction, boxes)
    return along.abs() * boxes[..., 3] + across.abs() * boxes[..., 4]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)
