"""Calibration that is valid mathematics and yet very likely a mistake."""

import numpy as np

from ..errors import InputError
from .rig import CameraRig

_OFF_CENTRE = 0.08  # of the image's side


def check_plausible(rig: CameraRig) -> None:
    for name, k, matrix, size in zip(
        rig.names, rig.intrinsics.numpy(), rig.ego_from_camera.numpy(), rig.sizes
    ):
        if fault := _intrinsics_fault(k, size) or _pose_fault(matrix):
            raise InputError(f"{name}: {fault}")


def _intrinsics_fault(k: np.ndarray, size: tuple[int, int]) -> str | None:
    off = k[:2, 2] / size[::-1] - 0.5
    # A crop moves the principal point along one axis, as a rule. A resize or a quarter turn moves both.
    if np.abs(off).max() > 0.5 or np.abs(off).min() > _OFF_CENTRE:
        return (
            f"the intrinsics do not fit the image size {size[1]}x{size[0]}: their principal point is "
            f"({k[0, 2]:.4g}, {k[1, 2]:.4g}). Use the images as calibrated, or scale fx, fy, cx and cy alike."
        )
    return None


def _pose_fault(matrix: np.ndarray) -> str | None:
    inverse = np.linalg.inv(matrix)
    upright, inverse_upright = matrix[2, 1] < -0.7, inverse[2, 1] < -0.7
    if inverse_upright and not upright and matrix[2, 3] < inverse[2, 3] / 2:
        return (
            f"the pose looks inverted: the camera lies tipped over at height {matrix[2, 3]:.2f} m, while "
            f"the inverse stands upright at {inverse[2, 3]:.2f} m. It is probably camera_from_ego."
        )
    if matrix[2, 2] > 0.9:
        return "the camera looks straight up. Its axes must be x right, y down, z forward."
    if np.linalg.norm(matrix[:3, 3]) > 50:
        return f"the camera is {np.linalg.norm(matrix[:3, 3]):.0f} m from the ego origin. Use metres."
    return None
