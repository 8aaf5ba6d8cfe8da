"""Labelled boxes in the wrong unit, order or frame."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...geometry.plausibility import FASTEST

_SIZES = {  # the least and the most metres of a box's longest side
    "car": (1, 12),
    "van": (1, 15),
    "truck": (1, 35),
    "bus": (1, 35),
    **dict.fromkeys(("pedestrian", "person", "cyclist", "bicycle", "motorcycle"), (0.3, 4.5)),
    **dict.fromkeys(("traffic_cone", "cone"), (0.1, 4.5)),
}
_ANY_SIZE = (0.05, 60)
_THINNEST = 0.1  # a box's shortest side, as a share of that least longest side
_OTHER_UNIT = 3  # times past those limits
_ROAD_VEHICLES = ("car", "van", "bus")
_NEAR, _FAR, _FARTHEST = 30, 150, 500  # metres. Within the first, the road is taken to be level
_SUNK = 0.2  # of a box's height; the centre of a box that stands on the ground is at 0.5
_MOVING = 1  # metres a second, from which a velocity shows the heading


class Finding(NamedTuple):
    box: int  # the first that shows it
    total: int  # the boxes that show it
    text: str
    is_fault: bool  # or else it is a rare oddity, which real labels have


def box_findings(values: np.ndarray, labels: np.ndarray, frames: np.ndarray) -> Iterator[Finding]:
    """Of all the boxes [K, 9] of a source. `frames` numbers the frame of each."""
    x, y, z, length, width, height, yaw, vx, vy = values.T
    labels = np.char.lower(labels)
    least, most = np.array([_SIZES.get(label, _ANY_SIZE) for label in labels.tolist()]).T
    longest, shortest = values[:, 3:6].max(1), values[:, 3:6].min(1)
    distance, speed = np.hypot(x, y), np.hypot(vx, vy)
    oversize = np.max([longest / most, least / longest, _THINNEST * least / shortest], 0)
    repeated = np.ones(len(values), bool)
    repeated[np.unique(np.column_stack([frames, values[:, :7]]), axis=0, return_index=True)[1]] = False
    every, vehicle = np.ones(len(values), bool), np.isin(labels, _ROAD_VEHICLES)

    def finding(found: np.ndarray, text: str, among: np.ndarray | None = None) -> Iterator[Finding]:
        """With `among`, it is a fault only if it holds for most of those boxes."""
        if (found := found if among is None else found & among).any():
            i, count = int(found.argmax()), int(found.sum())
            size = f"is {length[i]:,.4g} m long, {width[i]:,.4g} m wide and {height[i]:,.4g} m high."
            centre = f"has its centre at ({x[i]:,.1f}, {y[i]:,.1f}, {z[i]:,.1f})."
            text = text.format(size=size, centre=centre, speed=speed[i])
            yield Finding(i, count, text, among is None or count > among.sum() / 2)

    in_ego_frame = "{centre} Give metres in the ego frame, not in the world's: x forward, y left, z up."
    yield from finding(oversize > _OTHER_UNIT, "{size} Give metres.")
    yield from finding(oversize > 1, "{size} Give metres.", every)
    yield from finding(
        np.maximum(width, height) > 1.3 * length,
        "{size} Check the order: length lies along the heading, and height is upright.",
        vehicle,
    )
    yield from finding(distance > _FARTHEST, in_ego_frame)
    yield from finding(np.abs(z) > 4 + height / 2 + 0.2 * distance, in_ego_frame, every)
    yield from finding(speed > FASTEST, "moves at {speed:,.0f} m/s. Give its velocity in metres a second.")
    yield from finding(repeated, "has the place and size of an earlier box. List each object once.")
    usual_in_a_few = [
        *finding(distance > _FAR, in_ego_frame, every),
        *finding(
            z < _SUNK * height,
            "is sunk into the ground. Give the centre of each box, not of its bottom, in an ego frame whose "
            "z is 0 on the ground.",
            distance < _NEAR,
        ),
        *finding(
            vx * np.cos(yaw) + vy * np.sin(yaw) < 0.7 * speed,
            "does not move the way it faces. Give yaw from the x axis towards y, and the velocity over the "
            "ground, along the ego frame's axes. For an older info file, check box_layout.",
            speed > _MOVING,
        ),
    ]
    yield from (found for found in usual_in_a_few if found.is_fault)
