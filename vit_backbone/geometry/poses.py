"""Rigid transforms as 4x4 float64 matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError

_TOLERANCE = 5e-3  # passes a rotation printed with three decimals


def numbers(value: Any, name: str, *shapes: tuple[int, ...]) -> np.ndarray:
    """Finite numbers in one of `shapes`. They may come flat, or as strings."""
    try:
        array = np.array(np.asarray(value), dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must hold numbers, in rows of equal length.") from error
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN, infinity or an empty value. Give finite numbers.")
    for shape in shapes:
        if array.shape == shape or (array.squeeze().ndim <= 1 and array.size == np.prod(shape)):
            return array.reshape(shape)
    raise InputError(f"{name} must have shape {' or '.join(map(str, shapes))}, not {array.shape}.")


def rigid(value: Any, name: str) -> np.ndarray:
    """A checked 4x4 pose from a 4x4 or 3x4 matrix."""
    matrix = numbers(value, name, (4, 4), (3, 4))
    if len(matrix) == 4 and np.abs(matrix[3] - (0, 0, 0, 1)).max() > 1e-6:
        raise InputError(f"{name} must end in the row 0 0 0 1. If it is column-major, transpose it.")
    rotation = matrix[:3, :3]
    if np.abs(rotation @ rotation.T - np.eye(3)).max() > _TOLERANCE or np.linalg.det(rotation) < 0:
        raise InputError(
            f"{name} is not a rotation: its 3x3 part is scaled, skewed or mirrored "
            f"(determinant {np.linalg.det(rotation):.3g}). Check for a typo, or intrinsics multiplied in."
        )
    return pose(rotation, matrix[:3, 3])


def pose(rotation: Any, translation: Any) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation, translation
    return matrix


def quaternion_rotation(wxyz: np.ndarray) -> np.ndarray:
    """[..., 4] to [..., 3, 3]."""
    from scipy.spatial.transform import Rotation  # slow to import

    return Rotation.from_quat(np.roll(wxyz, -1, -1)).as_matrix()


def rotation_quaternion(rotation: np.ndarray) -> list[float]:
    from scipy.spatial.transform import Rotation

    return np.roll(Rotation.from_matrix(rotation).as_quat(), 1).tolist()


def quaternion_pose(wxyz: Any, translation: Any, name: str) -> np.ndarray:
    parts = numbers(wxyz, f"{name}'s quaternion", (4,)), numbers(translation, f"{name}'s translation", (3,))
    return quaternion_poses(np.concatenate(parts)[None], [name])[0]


def quaternion_poses(rows: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Rows [N, 7] of w, x, y, z and a translation, to checked poses [N, 4, 4]."""
    lengths, finite = np.linalg.norm(rows[:, :4], axis=1), np.isfinite(rows).all(1)
    for name, length, is_finite in zip(names, lengths, finite):
        if not is_finite:
            raise InputError(f"{name} holds NaN, infinity or an empty value. Give finite numbers.")
        if abs(length - 1) > 2 * _TOLERANCE:
            raise InputError(f"{name} is not a rotation: its quaternion has length {length:.3g}.")
    matrices = np.tile(np.eye(4), (len(rows), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = quaternion_rotation(rows[:, :4]), rows[:, 4:]
    return matrices


def yaw_pose(x: float, y: float, yaw: float, z: float = 0.0) -> np.ndarray:
    cos, sin = np.cos(yaw), np.sin(yaw)
    return pose([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], (x, y, z))


def interpolate(times: np.ndarray, poses: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Poses [N, 4, 4] at rising `times`, resampled at `wanted`. Past either end, the pose there is kept."""
    from scipy.spatial.transform import Rotation, Slerp

    wanted = wanted.clip(times[0], times[-1])
    rotations = Slerp(times, Rotation.from_matrix(poses[:, :3, :3]))(wanted).as_matrix()
    translations = np.column_stack([np.interp(wanted, times, axis) for axis in poses[:, :3, 3].T])
    return np.array([pose(*parts) for parts in zip(rotations, translations)])


def apply(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]
