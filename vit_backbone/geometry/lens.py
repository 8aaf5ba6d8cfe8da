"""Lens distortion, in OpenCV's two models."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..errors import InputError
from .poses import numbers

_COUNTS = {"pinhole": (0,), "opencv": (4, 5, 8), "fisheye": (4,)}


@dataclass(frozen=True)
class Lens:
    """`opencv` takes k1 k2 p1 p2 [k3 [k4 k5 k6]], and `fisheye` k1 k2 k3 k4."""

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
        xy, z = points[..., :2], points[..., 2:]
        if self.model == "pinhole":
            return xy / z.clamp(min=1e-5), z[..., 0] > 1e-5
        off_axis = xy.norm(dim=-1, keepdim=True)
        angle, limit = torch.atan2(off_axis, z), float(self._curve[0][-1])
        direction = xy / off_axis.clamp(min=1e-12)
        seen = ((angle < limit) & (off_axis + z.abs() > 1e-5))[..., 0]
        angle = angle.clamp(max=limit)
        return direction * self._radius(angle) + self._tangential(direction, angle), seen

    def rays(self, plane: Tensor) -> Tensor:
        """Image-plane points [..., 2] to unit rays [..., 3]."""
        if self.model == "pinhole":
            return torch.nn.functional.normalize(
                torch.cat([plane, torch.ones_like(plane[..., :1])], -1), dim=-1
            )
        angles, radii = (values.to(plane) for values in self._curve)
        radial = plane
        for _ in range(
            1 if self.model == "fisheye" else 6
        ):  # the tangential term is small, so this converges
            radius = radial.norm(dim=-1, keepdim=True)
            direction = radial / radius.clamp(min=1e-12)
            above = torch.searchsorted(radii, radius).clamp(1, len(radii) - 1)
            share = ((radius - radii[above - 1]) / (radii[above] - radii[above - 1])).clamp(max=1)
            angle = torch.lerp(angles[above - 1], angles[above], share)
            radial = plane - self._tangential(direction, angle)
        return torch.cat([direction * angle.sin(), angle.cos()], -1)

    @cached_property
    def _curve(self) -> tuple[Tensor, Tensor]:
        """Angle against radius, for as long as it rises. Past that, the polynomial folds points back in."""
        widest = math.radians(120 if self.model == "fisheye" else 85)
        angles = torch.linspace(0, widest, 4096, dtype=torch.float64)
        radii = self._radius(angles)
        count = 1 + int((radii.diff() > 0).cumprod(0).sum())
        return angles[:count], radii[:count]

    def _radius(self, angle: Tensor) -> Tensor:
        if self.model == "fisheye":
            return angle + sum(k * angle ** (2 * i + 3) for i, k in enumerate(self.coefficients))
        k1, k2, _, _, k3, k4, k5, k6 = (*self.coefficients, 0, 0, 0, 0)[:8]
        r2 = angle.tan() ** 2
        return angle.tan() * (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))

    def _tangential(self, direction: Tensor, angle: Tensor) -> Tensor:
        if self.model == "fisheye":
            return torch.zeros_like(direction)
        p1, p2 = self.coefficients[2:4]
        x, y = (direction * angle.tan()).unbind(-1)
        return torch.stack(
            [2 * p1 * x * y + p2 * (3 * x * x + y * y), p1 * (x * x + 3 * y * y) + 2 * p2 * x * y], -1
        )
