"""The whole pictures that the commands write."""

import textwrap

import cv2
import numpy as np
import torch
from torch import Tensor

from ..geometry.boxes import Boxes
from ..geometry.frame import Frame
from ..models.bev.grid import BEVGrid
from . import views
from .canvas import captioned, colour_of, tile, write
from .overhead import SIDE, Overhead

_LETTER = 8  # pixels, a little over a caption's mean


def _titled(image: np.ndarray, title: str) -> np.ndarray:
    """A title that is wider than the picture takes several lines."""
    for line in reversed(textwrap.wrap(title, max(image.shape[1] // _LETTER, 1)) or [""]):
        image = captioned(image, line)
    return image


def pca_colours(maps: Tensor) -> np.ndarray:
    """Maps [cameras, rows, columns, width] to RGB, by three principal components shared by all cameras."""
    centred = maps.flatten(0, 2).float() - maps.float().mean((0, 1, 2))
    components = centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -3:].flip(1)
    low, high = components.quantile(components.new_tensor([0.02, 0.98]), dim=0)
    colours = ((components - low) / (high - low).clamp(min=1e-9)).clamp(0, 1) * 255
    return colours.unflatten(0, maps.shape[:3]).byte().cpu().numpy()


def token_sheet(frame: Frame, maps: Tensor, stride: int) -> np.ndarray:
    """The tokens in PCA colours, for each view and laid on the ground."""
    painted = [
        cv2.resize(colours, None, fx=stride, fy=stride, interpolation=cv2.INTER_NEAREST)[:height, :width]
        for colours, (height, width) in zip(pca_colours(maps), frame.rig.sizes)
    ]
    above = Overhead(20)
    above.paint_ground(frame.rig, painted)
    above.draw_rings(10)
    above.draw_rig(frame.rig, 1.5)
    small = views.thumbnails(Frame(tuple(torch.from_numpy(p).permute(2, 0, 1) for p in painted), frame.rig))
    left = _titled(views.mosaic(views.pictures(small), small.rig), "Patch tokens in PCA colours")
    return tile([left, captioned(above.image, "The same colours on the ground plane")], 2)


def detection_sheet(
    frame: Frame,
    boxes: Boxes,
    grid: BEVGrid,
    title: str,
    vehicles: np.ndarray | None = None,
    paths: dict[str, np.ndarray] | None = None,
) -> np.ndarray:
    """Detections and each command's path, on the views and from above. Annotations are grey."""
    small = views.thumbnails(frame)
    pictures = views.pictures(small)
    views.draw_boxes(pictures, small.rig, boxes)
    views.draw_ids(pictures, small.rig, boxes)
    above = Overhead.around(grid)
    if vehicles is not None:
        above.paint_mask(vehicles, grid)
    above.draw_rings(10)
    above.draw_rig(frame.rig, 1.5)
    truth = frame.annotations[frame.annotations.points != 0]
    above.draw_boxes(truth, (125, 125, 130), 2)
    above.draw_boxes(boxes)
    for command, waypoints in (paths or {}).items():
        views.draw_path(pictures, small.rig, waypoints, colour_of(command))
        above.draw_path(waypoints, colour_of(command))
    for row, label in enumerate([*sorted(set(boxes.labels)), *(paths or ())]):
        write(above.image, label, 0, SIDE - 18 * (row + 1), colour_of(label))
    caption = "From above" + ("; annotations in grey" if len(truth) else "")
    side = captioned(above.image, caption + ("" if vehicles is None else "; vehicle map in blue"))
    return tile([_titled(views.mosaic(pictures, small.rig), title), side], 2)


def calibration_sheet(frame: Frame) -> np.ndarray:
    """A ground grid and the annotations over each view, and the rig from above."""
    small = views.thumbnails(frame)
    pictures = views.pictures(small)
    views.draw_ground_grid(pictures, small.rig)
    views.draw_ignored(pictures, small)
    views.draw_boxes(pictures, small.rig, frame.annotations)
    reach = 2.5 + float(frame.rig.ego_from_camera[:, :2, 3].abs().max())
    above = Overhead(reach)
    above.draw_rings(round(reach / 4) or 1)
    above.draw_rig(frame.rig, 1.8, names=True)
    title = "The green 2 m grid should lie on the ground, and any boxes on their objects"
    if len(frame.ignored_boxes) or any(map(len, frame.ignored_regions)):
        title += "; what is ignored is grey"
    left = _titled(views.mosaic(pictures, small.rig), title)
    return tile([left, captioned(above.image, "The rig; forward is up")], 2)
