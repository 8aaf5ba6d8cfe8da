"""Upright 3D boxes."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from ..errors import InputError
from .poses import apply

# Corner signs along length, width and height. The first four are the front face.
_SIGNS = np.array([(x, y, z) for x in (1, -1) for y, z in ((1, -1), (-1, -1), (-1, 1), (1, 1))])
EDGES = [(i + s, (i + 1) % 4 + s) for s in (0, 4) for i in range(4)] + [(i, i + 4) for i in range(4)]
FOOTPRINT = [0, 1, 5, 4]
NO_CLASS = "ignored"  # the label of a box that its dataset puts in no class


@dataclass(frozen=True)
class Boxes:
    """3D boxes, with one row each in every field. Index with a mask or indices to get a subset."""

    values: np.ndarray  # [K, 9] centre x y z, length, width, height, yaw, velocity x y (NaN if unknown)
    labels: np.ndarray  # [K] class names
    scores: np.ndarray
    attributes: np.ndarray  # "" if none
    points: np.ndarray  # lidar and radar points inside; negative if unknown
    ids: np.ndarray = field(default_factory=lambda: np.array(-1))  # an object's number in its scene, or -1

    def __post_init__(self) -> None:
        if np.ndim(self.ids) == 0 and np.ndim(self.labels):  # one value stands for all
            object.__setattr__(self, "ids", np.full(len(self.labels), self.ids, np.int64))

    @classmethod
    def of(
        cls,
        values: Any = (),
        labels: Any = (),
        scores: Any = 1.0,
        attributes: Any = "",
        points: Any = -1,
        ids: Any = -1,
    ) -> "Boxes":
        count = len(labels)
        array = np.array(values, np.float64).reshape(count, 9)
        if not np.isfinite(array[:, :7]).all() or (array[:, 3:6] <= 0).any():
            raise InputError("every box needs a finite centre and yaw, and a positive size.")
        columns = zip((labels, scores, attributes, points, ids), (str, np.float64, str, np.int64, np.int64))
        return cls(array, *(np.broadcast_to(np.array(column, kind), count) for column, kind in columns))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: Any) -> "Boxes":
        return Boxes(*(getattr(self, column.name)[which] for column in fields(self)))

    def moved(self, matrix: np.ndarray, *, inverse: bool = False) -> "Boxes":
        """The boxes in another frame.

        Headings and velocities move within the ground plane, so between frames that are tilted against
        each other, `inverse=True` undoes a move exactly.
        """
        planar = matrix[:2, :2]
        if inverse:
            matrix, planar = np.linalg.inv(matrix), np.linalg.inv(planar)
        values = self.values.copy()
        heading = np.stack([np.cos(values[:, 6]), np.sin(values[:, 6])], 1) @ planar.T
        values[:, :3] = apply(matrix, values[:, :3])
        values[:, 6] = np.arctan2(heading[:, 1], heading[:, 0])
        values[:, 7:] = values[:, 7:] @ planar.T
        return replace(self, values=values)


def corners(values: np.ndarray) -> np.ndarray:
    """[K, 7+] to [K, 8, 3]."""
    return box_points(values, _SIGNS)


def box_points(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """[K, P, 3]: the points of each box at `places` [P, 3], from -1 to 1 along length, width and height."""
    x, y, z = np.moveaxis(places * values[:, None, 3:6] / 2, -1, 0)
    cos, sin = np.cos(values[:, 6:7]), np.sin(values[:, 6:7])
    return np.stack([x * cos - y * sin, x * sin + y * cos, z], -1) + values[:, None, :3]


def into_box_axes(vectors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Turn vectors [..., K, 3] into each box's own axes."""
    cos, sin = np.cos(values[:, 6]), np.sin(values[:, 6])
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.stack(np.broadcast_arrays(x * cos + y * sin, y * cos - x * sin, z), -1)


def contains(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """[P, K]: whether each point is inside each box. With [P, 2] points, inside its footprint."""
    axes = points.shape[1]
    offsets = np.pad(points, ((0, 0), (0, 3 - axes)))[:, None] - values[:, :3]
    return (np.abs(into_box_axes(offsets, values)) <= values[:, 3:6] / 2)[..., :axes].all(-1)


def ray_distances(origin: np.ndarray, rays: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[R, K]: how far each ray goes before it enters each box, or infinity."""
    start = into_box_axes(origin - values[:, :3], values)
    step = into_box_axes(rays[:, None], values)
    step = np.where(np.abs(step) < 1e-9, 1e-9, step)
    middle, half = -start / step, np.abs(values[:, 3:6] / 2 / step)
    enter, leave = (middle - half).max(-1), (middle + half).min(-1)
    return np.where((enter <= leave) & (enter > 0), enter, np.inf)
