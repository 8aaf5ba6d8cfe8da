"""The ground from above, with forward pointing up."""

import cv2
import numpy as np
import torch

from ..geometry.boxes import FOOTPRINT, Boxes, corners
from ..geometry.rig import CameraRig
from ..models.bev.grid import BEVGrid
from .canvas import Colour, blank, colour_of, segments, write

SIDE = 508  # two 16:9 views high


class Overhead:
    """A square of ground that reaches `reach` metres each way from `middle`, which is x and y."""

    def __init__(self, reach: float, middle: tuple[float, float] = (0.0, 0.0)) -> None:
        self.reach, self.middle, self.image = reach, np.array(middle), blank(SIDE, SIDE)

    @classmethod
    def around(cls, grid: BEVGrid) -> "Overhead":
        (rear, front), (right, left) = grid.edges
        return cls(max(front - rear, left - right) / 2, ((rear + front) / 2, (right + left) / 2))

    def pixels(self, points: np.ndarray) -> np.ndarray:
        return (1 - (points[..., :2] - self.middle)[..., ::-1] / self.reach) * SIDE / 2 - 0.5

    def paint_ground(self, rig: CameraRig, views: list[np.ndarray]) -> None:
        """Lay pictures that match the rig's images on the plane z = 0, averaging where they overlap."""
        axis = self.reach * (1 - (torch.arange(SIDE) + 0.5) * 2 / SIDE)
        ground = torch.cartesian_prod(axis + self.middle[0], axis + self.middle[1], torch.zeros(1))
        total, count = np.zeros((SIDE * SIDE, 3)), np.zeros((SIDE * SIDE, 1))
        for view, at, seen in zip(views, *(x.numpy() for x in rig.project(ground))):
            x, y = np.floor(at[seen] + 0.5).astype(int).T
            total[seen] += view[y.clip(0, len(view) - 1), x.clip(0, view.shape[1] - 1)]
            count[seen] += 1
        self.image = np.where(count > 0, total / count.clip(1), self.image.reshape(-1, 3))
        self.image = self.image.reshape(SIDE, SIDE, 3).astype(np.uint8)

    def paint_mask(self, probabilities: np.ndarray, grid: BEVGrid) -> None:
        """A BEV map [y, x], whose grid lies inside the picture."""
        (right, bottom), (left, top) = (self.pixels(np.array(grid.edges).T) + 0.5).round().astype(int)
        share = cv2.resize(np.ascontiguousarray(probabilities.T[::-1, ::-1]), (right - left, bottom - top))
        share = cv2.copyMakeBorder(share, top, SIDE - bottom, left, SIDE - right, cv2.BORDER_CONSTANT)[
            ..., None
        ]
        self.image = (self.image * (1 - share) + np.array([70, 80, 120]) * share).astype(np.uint8)

    def draw_rings(self, step: float) -> None:
        """Distances from the car, labelled on the side that has more room."""
        x, y = (self.pixels(np.zeros(2)) + 0.5).round().astype(int).tolist()
        across, down = (0.7, 0.7) if y <= SIDE // 2 else (0.3, -0.95)
        for radius in np.arange(step, self.reach + np.abs(self.middle).max() + 1e-6, step):
            size = round(radius / self.reach * SIDE / 2)
            cv2.circle(self.image, (x, y), size, (85, 88, 95), 1, cv2.LINE_AA)
            write(self.image, f"{radius:g} m", x + across * size, y + down * size, (170, 170, 175))

    def draw_boxes(self, boxes: Boxes, colour: Colour | None = None, thickness: int = 1) -> None:
        for label, outline in zip(boxes.labels, self.pixels(corners(boxes.values)[:, FOOTPRINT])):
            heading = [[outline.mean(0), outline[:2].mean(0)]]
            edges = np.concatenate([np.stack([outline, np.roll(outline, 1, 0)], 1), heading])
            segments(self.image, edges, colour or colour_of(label), thickness)

    def draw_path(self, waypoints: np.ndarray, colour: Colour) -> None:
        at = self.pixels(np.vstack([[0, 0], waypoints]))
        segments(self.image, np.stack([at[:-1], at[1:]], 1), colour, 2)
        for x, y in at[1:].clip(-1e5, 1e5).round().astype(int).tolist():
            cv2.circle(self.image, (x, y), 3, colour, -1, cv2.LINE_AA)

    def draw_rig(self, rig: CameraRig, length: float, names: bool = False) -> None:
        """Each camera's position and field of view."""
        for camera, (name, (height, width)) in enumerate(zip(rig.names, rig.sizes)):
            middles = torch.tensor([[0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1], [0.5, 0.5]])
            origin, rays = (x.numpy() for x in rig.rays(camera, middles * torch.tensor([width, height])))
            level = rays[:2] if abs(rig.ego_from_camera[camera, 2, 0]) < 0.7 else rays[2:4]
            wedge = self.pixels(origin + length * np.array([level[0] * 0, level[0], rays[4], level[1]]))
            colour = colour_of(name) if names else (200, 200, 205)
            segments(self.image, np.stack([wedge, np.roll(wedge, 1, 0)], 1), colour)
            if names:
                write(self.image, name, wedge[2, 0] - 4 * len(name), wedge[2, 1] - 8, colour)
