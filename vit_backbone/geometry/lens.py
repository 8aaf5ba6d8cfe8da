"""Lens distortion, in OpenCV's two models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from ..tensors import upload
from .poses import numbers

_COUNTS = {"pinhole": (0,), "opencv": (4, 5, 8), "fisheye": (4,)}
_STEPS = 4096  # angles in the table that inverts a lens
_ITERATIONS = 6  # that invert the tangential term, which is small


@dataclass(frozen=True)
class Lens:
    """One camera's distortion.

    Args:
        model: "pinhole", "opencv" or "fisheye".
        coefficients: () for a pinhole, k1 k2 p1 p2 [k3 [k4 k5 k6]] for "opencv", k1 k2 k3 k4 for "fisheye".
    """

    model: str = "pinhole"
    coefficients: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.model not in _COUNTS:
            raise InputError(f"distortion model must be one of {', '.join(_COUNTS)}, not {self.model!r}.")
        shapes = [(count,) for count in _COUNTS[self.model]]
        values = numbers(self.coefficients, f"{self.model} distortion coefficients", *shapes)
        object.__setattr__(self, "coefficients", tuple(values.tolist()))

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Camera-frame points [..., 3] to the image plane [..., 2], and whether the lens can see them."""
        plane, seen = to_plane(points.reshape(1, 1, -1, 3), stack_lenses([[self]], points))
        return plane.view(*points.shape[:-1], 2), seen.view(points.shape[:-1])

    def rays(self, plane: Tensor) -> Tensor:
        """Image-plane points [..., 2] to unit rays [..., 3]."""
        return to_rays(plane.reshape(1, 1, -1, 2), stack_lenses([[self]], plane)).view(*plane.shape[:-1], 3)

    @cached_property
    def _tensors(self) -> "Lenses":
        """This lens in float64, without the axes of the batch and the cameras."""
        fisheye = self.model == "fisheye"
        k1, k2, p1, p2, k3, k4, k5, k6 = (*self.coefficients, *[0.0] * 8)[:8]
        terms = (*self.coefficients, 0, 0, 0, 0, 0) if fisheye else (k1, k2, k3, 0, k4, k5, k6, p1, p2)
        steps = torch.linspace(0, 1, _STEPS, dtype=torch.float64)
        kinds, widest = (
            torch.tensor([[[self.model == "pinhole"]], [[fisheye]]]),
            math.radians(120 if fisheye else 85),
        )
        lens = Lenses(kinds[0], kinds[1], steps.new_tensor([terms]), steps.new_tensor([[widest]]), steps)
        # The radius rises with the angle only so far. Past that, the polynomial folds points back in.
        rising = (lens.radius(widest * steps[:, None])[:, 0].diff() > 0).cumprod(0).sum()
        widest_angle = lens.widest_angle * steps[rising]
        return lens._replace(
            widest_angle=widest_angle, radii=lens.radius(widest_angle * steps[:, None])[:, 0]
        )


class Lenses(NamedTuple):
    """The lenses of a batch of cameras. `...` is [batch, cameras]."""

    is_pinhole: Tensor  # [..., 1, 1]
    is_fisheye: Tensor  # [..., 1, 1]
    terms: Tensor  # [..., 1, 9]: four above the radial fraction's line, three below, then p1 and p2
    widest_angle: Tensor  # [..., 1, 1]: from the optical axis
    radii: Tensor  # [..., steps]: on the image plane, of evenly spaced angles up to the widest

    def radius(self, angle: Tensor) -> Tensor:
        a1, a2, a3, a4, b1, b2, b3 = self.terms[..., :7].split(1, -1)
        r = angle.where(self.is_fisheye, self._slope(angle))
        r2 = r * r
        return r * (1 + r2 * (a1 + r2 * (a2 + r2 * (a3 + r2 * a4)))) / (1 + r2 * (b1 + r2 * (b2 + r2 * b3)))

    def tangential(self, direction: Tensor, angle: Tensor) -> Tensor:
        p1, p2 = self.terms[..., 7:].split(1, -1)
        x, y = (direction * self._slope(angle)).split(1, -1)
        return torch.cat(
            [2 * p1 * x * y + p2 * (3 * x * x + y * y), p1 * (x * x + 3 * y * y) + 2 * p2 * x * y], -1
        )

    def _slope(self, angle: Tensor) -> Tensor:
        """A fisheye sees past 90 degrees, where there is no tangent, and does not need it."""
        return angle.masked_fill(self.is_fisheye, 0).tan()


def stack_lenses(lenses: Sequence[Sequence[Lens]], like: Tensor) -> Lenses | None:
    """Each sample's lenses, on the device and in the dtype of `like`. None if all are pinholes."""
    flat = [lens for sample in lenses for lens in sample]
    if all(lens.model == "pinhole" for lens in flat):
        return None
    fields = [
        torch.stack(field).unflatten(0, (len(lenses), -1)) for field in zip(*(lens._tensors for lens in flat))
    ]
    return Lenses(*(upload(x, like.device, like.dtype if x.is_floating_point() else None) for x in fields))


def to_plane(points: Tensor, lenses: Lenses | None) -> tuple[Tensor, Tensor]:
    """Camera-frame points [batch, cameras, P, 3] to the image plane, and whether the lens can see them."""
    xy, z = points[..., :2], points[..., 2:]
    plane, seen = xy / z.clamp(min=1e-5), z > 1e-5
    if lenses is not None:
        off_axis = xy.norm(dim=-1, keepdim=True)
        angle, direction = torch.atan2(off_axis, z), xy / off_axis.clamp(min=1e-12)
        seen = seen.where(lenses.is_pinhole, (angle < lenses.widest_angle) & (off_axis + z.abs() > 1e-5))
        angle = angle.minimum(lenses.widest_angle)
        distorted = direction * lenses.radius(angle) + lenses.tangential(direction, angle)
        plane = plane.where(lenses.is_pinhole, distorted)
    return plane, seen[..., 0]


def to_rays(plane: Tensor, lenses: Lenses | None) -> Tensor:
    """Image-plane points [batch, cameras, P, 2] to unit rays in each camera's frame."""
    straight = F.normalize(F.pad(plane, (0, 1), value=1.0), dim=-1)
    if lenses is None:
        return straight
    radial = plane
    for _ in range(_ITERATIONS):
        radius = radial.norm(dim=-1)
        above = torch.searchsorted(lenses.radii, radius.detach()).clamp(1, _STEPS - 1)
        low, high = lenses.radii.gather(-1, above - 1), lenses.radii.gather(-1, above)
        step = above - 1 + ((radius - low) / (high - low)).clamp(max=1)
        angle = step[..., None] * (lenses.widest_angle / (_STEPS - 1))
        direction = radial / radius[..., None].clamp(min=1e-12)
        radial = plane - lenses.tangential(direction, angle)
    return straight.where(lenses.is_pinhole, torch.cat([direction * angle.sin(), angle.cos()], -1))
