"""A set of calibrated cameras."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..limits import CAMERAS as MAX_CAMERAS
from ..tensors import upload
from .cameras import Cameras
from .lens import Lens, stack_lenses
from .poses import numbers, rigid

Size = tuple[int, int]
NUSCENES_CAMERAS = (
    "CAM_FRONT",
    "CAM_FRONT_RIGHT",
    "CAM_FRONT_LEFT",
    "CAM_BACK",
    "CAM_BACK_LEFT",
    "CAM_BACK_RIGHT",
)


def _intrinsics(value: Any, name: str) -> np.ndarray:
    matrix = numbers(value, name, (3, 3), (3, 4), (4, 4))
    if np.any(matrix[:3, 3:]):
        raise InputError(
            f"{name} has a translation column. Give the 3x3 part, and put the offset in the pose."
        )
    if np.abs(matrix[2, :3] - (0, 0, 1)).max() > 1e-6 or min(matrix[0, 0], matrix[1, 1]) <= 0:
        raise InputError(f"{name} must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] with positive fx and fy.")
    return matrix[:3, :3]


class CameraRig:
    """Cameras by name. A rig never changes. Its methods run in at least float32, on their argument's device.

    Args:
        names: One for each camera, all different.
        intrinsics: [cameras, 3, 3], in pixels.
        ego_from_camera: [cameras, 4, 4] rigid transforms, in metres.
        sizes: Each image's (height, width).
        lenses: Each camera's distortion; by default none.
    """

    def __init__(
        self,
        names: Sequence[str],
        intrinsics: Any,
        ego_from_camera: Any,
        sizes: Sequence[Size],
        lenses: Sequence[Lens] | None = None,
    ) -> None:
        self.names = tuple(names)
        if not 0 < len(names) <= MAX_CAMERAS or len(set(names)) < len(names):
            raise InputError(f"A rig needs 1 to {MAX_CAMERAS} cameras with distinct names, not {self.names}.")
        self.lenses = tuple(lenses or [Lens()] * len(names))
        given = {"intrinsics": intrinsics, "ego_from_camera": ego_from_camera, "sizes": sizes}
        for field, values in (given | {"lenses": self.lenses}).items():
            if len(values) != len(names):
                raise InputError(f"{field} has {len(values)} entries for {len(names)} cameras.")
        sides = numbers(sizes, "sizes, one (height, width) a camera,", (len(names), 2))
        if sides.min() < 1:
            raise InputError(f"sizes must be positive, not {list(sizes)}.")
        self.sizes = tuple((int(height), int(width)) for height, width in sides)
        self.intrinsics = torch.tensor(
            np.array([_intrinsics(k, f"{name}: intrinsics") for name, k in zip(names, intrinsics)])
        )
        self.ego_from_camera = torch.tensor(
            np.array([rigid(m, f"{name}: ego_from_camera") for name, m in zip(names, ego_from_camera)])
        )

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"CameraRig({', '.join(f'{n} {h}x{w}' for n, (h, w) in zip(self.names, self.sizes))})"

    def project(self, points: Any) -> tuple[Tensor, Tensor]:
        """Ego-frame points [P, 3] to pixels [cameras, P, 2], and whether each is in view [cameras, P]."""
        points = torch.as_tensor(points)
        if points.ndim != 2 or points.shape[1] != 3:
            raise InputError(
                f"points must be [P, 3], not {list(points.shape)}. For boxes, pass boxes[:, :3]."
            )
        points = points.to(torch.promote_types(points.dtype, torch.float32))
        pixels, visible = stack_rigs([self], points.device, points.dtype).project(points)
        return pixels[0], visible[0]

    def rays(self, camera: int, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """A camera's centre [3] and unit rays [..., 3] through pixels [..., 2], in the ego frame."""
        pixels = pixels.to(torch.promote_types(pixels.dtype, torch.float32))
        single = stack_rigs([self.select([range(len(self))[camera]])], pixels.device, pixels.dtype)
        return single.origins[0, 0], single.rays(pixels.reshape(-1, 2)).view(*pixels.shape[:-1], 3)

    def select(self, cameras: Sequence[int | str]) -> "CameraRig":
        """The rig of these cameras, by index or name, in this order."""
        if not cameras or (set(cameras) - {*self.names, *range(len(self))}):
            raise InputError(f"Select one or more of the cameras {self.names}, not {list(cameras)}.")
        indices = [self.names.index(camera) if isinstance(camera, str) else camera for camera in cameras]
        return self._with(
            intrinsics=self.intrinsics[indices],
            ego_from_camera=self.ego_from_camera[indices],
            **{key: tuple(getattr(self, key)[i] for i in indices) for key in ("names", "sizes", "lenses")},
        )

    def moved(self, new_from_ego: np.ndarray) -> "CameraRig":
        """The same cameras in another frame, which may be mirrored."""
        return self._with(ego_from_camera=torch.as_tensor(new_from_ego) @ self.ego_from_camera)

    def warped(self, new_from_old_pixels: Tensor, sizes: Sequence[Size]) -> "CameraRig":
        """The cameras of images changed by affine maps [cameras, 3, 3]. `Frame.edited` does both."""
        return self._with(intrinsics=new_from_old_pixels @ self.intrinsics, sizes=tuple(sizes))

    def _with(self, **fields: Any) -> "CameraRig":
        rig = copy.copy(self)  # not through __init__, which refuses the mirrors that augmentation makes
        vars(rig).update(fields)
        return rig


def stack_rigs(
    rigs: Sequence[CameraRig],
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    mask: Tensor | None = None,
) -> Cameras:
    """Rigs of any lengths as one batch. A camera for which `mask` [batch, cameras] is False sees nothing."""
    slots = max(map(len, rigs))
    intrinsics, poses = (torch.eye(n, dtype=torch.float64).repeat(len(rigs), slots, 1, 1) for n in (3, 4))
    sizes = torch.zeros(len(rigs), slots, 2, dtype=torch.long)
    for index, rig in enumerate(rigs):
        intrinsics[index, : len(rig)], poses[index, : len(rig)] = rig.intrinsics, rig.ego_from_camera
        sizes[index, : len(rig)] = torch.tensor(rig.sizes)
    k, e, inverse_k, inverse_e = (
        upload(x, device, dtype) for x in (intrinsics, poses, intrinsics.inverse(), poses.inverse())
    )
    lenses = stack_lenses([[*rig.lenses, *[Lens()] * (slots - len(rig))] for rig in rigs], k)
    return Cameras(
        k, e, inverse_k, inverse_e, upload(sizes if mask is None else sizes * mask[..., None], device), lenses
    )
