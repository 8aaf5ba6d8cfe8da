"""Camera views, with 3D things drawn through their calibration."""

from collections.abc import Sequence

import numpy as np

from ..geometry.boxes import EDGES, Boxes, corners
from ..geometry.frame import Frame, ImageEdit
from ..geometry.rig import CameraRig
from . import lettering
from .canvas import Colour, colour_of, segments, tile, write

VIEW_WIDTH = 448  # in a row of three
_TALLEST = 756
_IGNORED = (200, 200, 205)


def thumbnails(frame: Frame) -> Frame:
    """The images at their size in a `mosaic`. One or two cameras share the room of three."""
    longest, edits = 3 * VIEW_WIDTH / min(len(frame.rig), 3), []
    for height, width in frame.rig.sizes:
        scale = min(longest / max(height, width), _TALLEST / height)
        size = (max(round(height * scale), 1), max(round(width * scale), 1))
        edits.append(ImageEdit(size, size))
    return frame.edited(edits)


def pictures(frame: Frame) -> list[np.ndarray]:
    return [image.permute(1, 2, 0).numpy().copy() for image in frame.images]


def draw_lines(
    views: list[np.ndarray], rig: CameraRig, ends: np.ndarray, colour: Colour, pieces: int, thickness: int = 1
) -> None:
    """3D lines [N, 2, 3]. In pieces, they bend with the lens and stop at the view's edge."""
    share = np.linspace(0, 1, pieces + 1)[:, None]
    points = ends[:, :1] * (1 - share) + ends[:, 1:] * share
    pixels, visible = (x.unflatten(1, points.shape[:2]).numpy() for x in rig.project(points.reshape(-1, 3)))
    for view, at, seen in zip(views, pixels, visible):
        segments(view, np.stack([at[:, :-1], at[:, 1:]], 2)[seen[:, :-1] & seen[:, 1:]], colour, thickness)


def draw_boxes(views: list[np.ndarray], rig: CameraRig, boxes: Boxes) -> None:
    """A diagonal marks each box's front."""
    for label in sorted(set(boxes.labels)):
        edges = corners(boxes.values[boxes.labels == label])[:, [*EDGES, (0, 2)]]
        draw_lines(views, rig, edges.reshape(-1, 2, 3), colour_of(label), pieces=32)


def draw_ids(views: list[np.ndarray], rig: CameraRig, boxes: Boxes) -> None:
    """Each track's number, above its box."""
    tracked = boxes[np.flatnonzero(boxes.ids >= 0)[::-1]]  # the best last, where numbers overlap
    pixels, visible = (
        x.numpy() for x in rig.project(tracked.values[:, :3] + tracked.values[:, 5:6] * (0, 0, 0.5))
    )
    for view, at, seen in zip(views, pixels, visible):
        for (x, y), number, label in zip(at[seen], tracked.ids[seen], tracked.labels[seen]):
            write(view, str(number), x - 4 * len(str(number)) - 3, y - lettering.HEIGHT - 4, colour_of(label))


def draw_ignored(views: list[np.ndarray], frame: Frame) -> None:
    """The frame's ignored boxes and regions, in grey. `views` match its images."""
    edges = corners(frame.ignored_boxes.values)[:, EDGES]
    draw_lines(views, frame.rig, edges.reshape(-1, 2, 3), _IGNORED, pieces=32)
    for view, regions in zip(views, frame.ignored_regions):
        outlines = regions[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        segments(view, np.stack([outlines, np.roll(outlines, 1, 1)], 2).reshape(-1, 2, 2), _IGNORED)


def draw_path(views: list[np.ndarray], rig: CameraRig, waypoints: np.ndarray, colour: Colour) -> None:
    points = np.pad(waypoints, ((1, 0), (0, 1)))
    draw_lines(views, rig, np.stack([points[:-1], points[1:]], 1), colour, pieces=16, thickness=3)


def draw_ground_grid(views: list[np.ndarray], rig: CameraRig, reach: int = 20, step: int = 2) -> None:
    lines = np.array([[(at, -reach, 0), (at, reach, 0)] for at in range(-reach, reach + 1, step)], float)
    draw_lines(views, rig, np.concatenate([lines, lines[..., [1, 0, 2]]]), (90, 255, 120), pieces=400)


def clockwise(rig: CameraRig) -> list[int]:
    """The cameras from the front left on, so that neighbours on the car are neighbours in a picture."""
    axes = rig.ego_from_camera[:, :2, 2].numpy()
    return np.argsort(
        (np.radians(80) - np.arctan2(axes[:, 1], axes[:, 0])) % (2 * np.pi), kind="stable"
    ).tolist()


def mosaic(views: Sequence[np.ndarray], rig: CameraRig) -> np.ndarray:
    for view, name in zip(views, rig.names):
        write(view, name, 0, 0)
    return tile([views[index] for index in clockwise(rig)], 3 if len(views) <= 9 else 4)
