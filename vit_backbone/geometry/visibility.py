"""Which boxes a rig's cameras see, and where in their images."""

import itertools
from collections.abc import Sequence

import numpy as np

from .boxes import box_points
from .rig import CameraRig

# Corners alone would miss a bus that fills the view.
_LATTICE = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
_RING = 30  # metres
_COVERED = 0.5  # of a box's outline in the image


def _project(rig: CameraRig, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pixels [cameras, K, points, 2] of points spread through each box, and whether each is in view."""
    pixels, visible = rig.project(box_points(values, _LATTICE).reshape(-1, 3))
    shape = (len(rig), len(values), len(_LATTICE))
    return pixels.numpy().reshape(*shape, 2), visible.numpy().reshape(shape)


def in_view(rig: CameraRig, values: np.ndarray) -> np.ndarray:
    """[K]: whether a part of each box [K, 7+] is in some camera's image. It may still be hidden."""
    return np.asarray(_project(rig, values)[1].any((0, 2)))


def sees_all_round(rig: CameraRig) -> bool:
    """Whether a pole at some distance is in view in every direction."""
    angles = np.radians(np.arange(360))
    poles = np.tile([0, 0, 1, 0.1, 0.1, 6, 0], (len(angles), 1))
    poles[:, :2] = _RING * np.column_stack([np.cos(angles), np.sin(angles)])
    return bool(in_view(rig, poles).all())


def outlines(rig: CameraRig, values: np.ndarray) -> list[np.ndarray]:
    """For each camera, left, top, right and bottom [count, 4] of the boxes that it sees."""
    if not len(values):
        return [np.zeros((0, 4))] * len(rig)
    return [_outlines(pixels, visible) for pixels, visible in zip(*_project(rig, values))]


def _outlines(pixels: np.ndarray, visible: np.ndarray) -> np.ndarray:
    shown = np.where(visible[..., None], pixels, np.nan)[visible.any(1)]
    return np.hstack([np.nanmin(shown, 1) - 0.5, np.nanmax(shown, 1) + 0.5])


def in_regions(rig: CameraRig, regions: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
    """[K]: whether half of each box's outline in some camera lies in one of that camera's regions [R, 4]."""
    covered = np.zeros(len(values), bool)
    if not any(len(camera_regions) for camera_regions in regions):
        return covered
    for camera_regions, pixels, visible in zip(regions, *_project(rig, values)):
        seen = visible.any(1)
        low, high = np.split(_outlines(pixels, visible)[:, None], 2, -1)
        shared = (
            (np.minimum(high, camera_regions[:, 2:]) - np.maximum(low, camera_regions[:, :2]))
            .clip(0)
            .prod(-1)
        )
        covered[seen] |= (shared >= _COVERED * (high - low).prod(-1)).any(1)
    return covered
