"""Calibration and boxes that are valid mathematics and yet likely a mistake.

A fault is refused. A doubt is less sure, and is only reported: as its kind, and a sentence with the fix.
"""

from collections.abc import Iterator

import numpy as np

from ..errors import InputError
from .boxes import Boxes
from .rig import CameraRig

Doubt = tuple[str, str]  # a kind of fault, and a sentence with its cause and fix
_OFF_CENTRE = 0.08  # of the image's side
FASTEST = 100  # metres a second
_FOCAL_LENGTHS = (0.18, 30)  # in image widths: for a pinhole, views of 140 and of 2 degrees
_HIGHEST_CAMERA = 12  # metres
_FARTHEST_BOX = 500
# The least and the most metres of a box's longest side.
_ANY_SIZE = (0.05, 60)
_SIZES = {
    "car": (1, 12),
    "van": (1, 15),
    "truck": (1, 35),
    "bus": (1, 35),
    **dict.fromkeys(("pedestrian", "person", "cyclist", "bicycle", "motorcycle"), (0.3, 4.5)),
    **dict.fromkeys(("traffic_cone", "cone"), (0.1, 4.5)),
}
_THINNEST = 0.1  # a box's shortest side, as a share of that least longest side
_ROAD_VEHICLES = ("car", "van", "bus")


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


def camera_doubts(rig: CameraRig) -> Iterator[Doubt]:
    focal_lengths, heights = rig.intrinsics.numpy()[:, [0, 1], [0, 1]], rig.ego_from_camera.numpy()[:, 2, 3]
    for name, (fx, fy), z, (height, width) in zip(rig.names, focal_lengths.tolist(), heights, rig.sizes):
        least, most = (share * max(height, width) for share in _FOCAL_LENGTHS)
        if not least <= max(fx, fy) <= most or not 0.4 < fx / fy < 2.5:
            yield (
                f"focal length of {name}",
                f"{name} has the focal lengths fx {fx:.4g} and fy {fy:.4g}, which is unlikely for an image "
                f"of {width}x{height}. Give pixels: millimetres times the image's width over the sensor's.",
            )
        if not 0 < z <= _HIGHEST_CAMERA:
            yield (
                f"height of {name}",
                f"{name} is at a height of {z:.3g} m. Give ego_from_camera in metres, in an ego frame whose "
                "z points up and is 0 on the ground.",
            )


def ego_pose_doubts(world_from_ego: np.ndarray | None) -> Iterator[Doubt]:
    if world_from_ego is not None and world_from_ego[2, 2] < 0.7:
        yield (
            "tilt",
            f"world_from_ego tips the vehicle by {np.degrees(np.arccos(max(world_from_ego[2, 2], -1))):.0f} "
            "degrees. Check the order of the quaternion, and use a world frame whose z points up.",
        )


def box_doubts(boxes: Boxes) -> Iterator[Doubt]:
    """The first box that shows each kind of doubt."""
    if not len(boxes):
        return
    x, y, z, length, width, height, _, *velocity = boxes.values.T
    labels = [label.lower() for label in boxes.labels.tolist()]
    least, most = np.array([_SIZES.get(label, _ANY_SIZE) for label in labels]).T
    longest, distance, speed = boxes.values[:, 3:6].max(1), np.hypot(x, y), np.hypot(*velocity)
    odd_size = (longest < least) | (longest > most) | (boxes.values[:, 3:6].min(1) < _THINNEST * least)
    repeated = np.ones(len(boxes), bool)
    repeated[np.unique(boxes.values[:, :7], axis=0, return_index=True)[1]] = False
    size = "is {length:,.4g} m long, {width:,.4g} m wide and {height:,.4g} m high"
    doubts = {
        size + ". Give metres.": odd_size,
        size + ". Check the order: length lies along the heading, and height is upright.": (
            ~odd_size & np.isin(labels, _ROAD_VEHICLES) & (np.maximum(width, height) > 1.3 * length)
        ),
        "has its centre at ({x:,.1f}, {y:,.1f}, {z:,.1f}). Give metres in the ego frame: x forward, y left, "
        "z up.": ~odd_size & ((distance > _FARTHEST_BOX) | (np.abs(z) > 4 + height / 2 + 0.2 * distance)),
        "moves at {speed:,.0f} m/s. Give its velocity in metres a second.": speed > FASTEST,
        "has the place and size of an earlier box. List each object once.": repeated,
    }
    for sentence, found in doubts.items():
        if found.any():
            i = int(found.argmax())
            facts = dict(x=x[i], y=y[i], z=z[i], length=length[i], width=width[i], height=height[i])
            yield sentence, f"box {i} ({boxes.labels[i]}) {sentence.format(**facts, speed=speed[i])}"
