"""Calibration that is valid mathematics and yet a mistake. Each fault is a sentence with its fix."""

import re
from collections.abc import Iterator

import numpy as np

from .rig import CameraRig

FASTEST = 100  # metres a second
_OFF_CENTRE = 0.08  # of the image's side
_FOCAL_LENGTHS = (0.18, 30)  # in image widths: for a pinhole, views of 140 and of 2 degrees
_ALONG = np.cos(np.radians(15))  # a camera looks along an axis
_ACROSS = np.cos(np.radians(60))  # it looks well away from it
_MIRRORED = 0.25  # how far a camera may be from another's mirror image, in metres and in radians
_EGO_AXES = "Give cameras, boxes and poses in an ego frame with x forward, y left and z up."


def rig_faults(rig: CameraRig) -> Iterator[str]:
    poses, first_with = rig.ego_from_camera.numpy(), dict[bytes, str]()
    for name, k, matrix, size in zip(rig.names, rig.intrinsics.numpy(), poses, rig.sizes):
        if fault := _intrinsics_fault(k, size) or _pose_fault(matrix):
            yield f"{name}: {fault}"
        if (first := first_with.setdefault(k.tobytes() + matrix.tobytes(), name)) != name:
            yield f"{first} and {name} have the same pose and intrinsics. Give each its own ego_from_camera."
    yield from _axes_faults(rig.names, poses)


def ego_pose_faults(world_from_ego: np.ndarray | None) -> Iterator[str]:
    if world_from_ego is not None and world_from_ego[2, 2] < 0.7:
        yield (
            f"world_from_ego tips the vehicle by {np.degrees(np.arccos(max(world_from_ego[2, 2], -1))):.0f} "
            "degrees. Check the order of the quaternion, and use a world frame whose z points up."
        )


def _intrinsics_fault(k: np.ndarray, size: tuple[int, int]) -> str | None:
    off = k[:2, 2] / size[::-1] - 0.5
    # A crop moves the principal point along one axis, as a rule. A resize or a quarter turn moves both.
    if np.abs(off).max() > 0.5 or np.abs(off).min() > _OFF_CENTRE:
        return (
            f"the intrinsics do not fit the image size {size[1]}x{size[0]}: their principal point is "
            f"({k[0, 2]:.4g}, {k[1, 2]:.4g}). Use the images as calibrated, or scale fx, fy, cx and cy alike."
        )
    fx, fy = k[0, 0].item(), k[1, 1].item()
    if not _FOCAL_LENGTHS[0] <= max(fx, fy) / max(size) <= _FOCAL_LENGTHS[1] or not 0.4 < fx / fy < 2.5:
        return (
            f"the focal lengths fx {fx:.4g} and fy {fy:.4g} do not fit an image of {size[1]}x{size[0]}. "
            "Give pixels: millimetres times the image's width over the sensor's."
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
    if matrix[2, 3] <= 0:
        return f"the camera is at a height of {matrix[2, 3]:.3g} m. Put the ego frame's origin on the ground."
    return None


def _axes_faults(names: tuple[str, ...], poses: np.ndarray) -> Iterator[str]:
    """Which way is forward shows in the cameras' names, or else in how they are laid out."""
    level = np.hypot(*poses[:, :2, 2].T) > 0.3  # a camera that looks down has no bearing
    names, poses = tuple(np.array(names)[level].tolist()), poses[level]
    bearings = poses[:, :2, 2] / np.hypot(*poses[:, :2, 2].T)[:, None]
    agreeing = []
    for name, (x, y) in zip(names, bearings):
        said = re.findall("front|forward|back|rear|left|right", name.lower())
        ends, sides = set(said) - {"left", "right"}, set(said) & {"left", "right"}
        ahead = x if ends & {"front", "forward"} else -x if ends else 1
        aside = y if "left" in sides else -y if sides else 1
        if min(ahead, aside) < -_ACROSS or (not sides and ahead < _ACROSS):
            degrees = np.degrees(np.arctan2(y, x))
            yield f"{name} looks {degrees:.0f} degrees from the ego frame's x axis. {_EGO_AXES}"
        if ends and not sides:
            agreeing.append(True)
        elif sides and not ends:  # a stereo pair has these names too, and looks forward
            agreeing.append(aside > _ACROSS)
    if (agreeing and all(agreeing)) or not (bearings[:, 1] > _ALONG).any():
        return
    layout = np.hstack([poses[:, :2, 3], bearings])
    about_x, about_y = (_is_symmetric(layout, signs) for signs in ((1, -1, 1, -1), (-1, 1, -1, 1)))
    if not (bearings[:, 0] > _ALONG).any() or (about_y and not about_x):
        name = names[bearings[:, 1].argmax()]
        yield f"{name} looks along y, and the cameras are laid out as if y were forward. {_EGO_AXES}"


def _is_symmetric(layout: np.ndarray, signs: tuple[int, ...]) -> bool:
    """Whether each row of position and bearing has its mirror image among the rows."""
    return bool((np.abs(layout[:, None] * signs - layout).max(-1).min(-1) < _MIRRORED).all())
