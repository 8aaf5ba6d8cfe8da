"""A painter's-algorithm renderer for generated scenes."""

import graphlib
from typing import NamedTuple

import cv2
import numpy as np

from ...geometry.boxes import FOOTPRINT, corners, ray_distances
from ...geometry.poses import apply, yaw_pose
from .ground import paint_ground
from .shapes import Part, layers
from .world import World

_NEAR = 0.2  # metres
_SUBPIXEL = 4  # bits


class View(NamedTuple):
    image: np.ndarray  # RGB
    pixels: np.ndarray  # how many pixels each actor shows


def _clip_near(points: np.ndarray) -> np.ndarray:
    """The part of a polygon, in homogeneous pixels, that is in front of the camera."""
    if points[:, 2].min() >= _NEAR:
        return points
    kept = []
    for a, b in zip(points, np.roll(points, -1, 0)):
        if a[2] >= _NEAR:
            kept.append(a)
        if (a[2] >= _NEAR) != (b[2] >= _NEAR):
            kept.append(a + (b - a) * (_NEAR - a[2]) / (b[2] - a[2]))
    return np.array(kept).reshape(-1, 3)


def _outline(points: np.ndarray) -> np.ndarray:
    points = _clip_near(points)
    return (points[:, :2] / points[:, 2:] * 2**_SUBPIXEL).round().astype(np.int32)


def _far_to_near(boxes: np.ndarray, eye: np.ndarray) -> list[int]:
    """Rays at every footprint's corners and centre show which of two overlapping actors is in front."""
    level = np.array([eye[0], eye[1], 0.3])
    aims = np.concatenate(
        [boxes[:, None, :3], 0.95 * corners(boxes)[:, FOOTPRINT] + 0.05 * boxes[:, None, :3]], 1
    )
    distances = ray_distances(level, (aims.reshape(-1, 3) - level) * (1, 1, 0), boxes)
    behind = ((distances[:, :, None] < distances[:, None]) & np.isfinite(distances[:, None])).any(0)
    by_distance = np.argsort(-np.linalg.norm(boxes[:, :2] - eye[:2], axis=1)).tolist()
    try:
        return list(
            graphlib.TopologicalSorter(
                {i: np.flatnonzero(behind[i]).tolist() for i in by_distance}
            ).static_order()
        )
    except graphlib.CycleError:
        return by_distance


class Renderer:
    """Draws at twice the size and scales down, against jagged edges."""

    def __init__(self, world: World) -> None:
        rng = np.random.default_rng((*world.seed, 1))
        self.world = world
        self.texture, self.scene_from_texture = paint_ground(world, rng)
        self.light = rng.uniform(0.6, 1.15) * rng.uniform(0.92, 1.08, 3)
        bearing, elevation = rng.uniform(0, 2 * np.pi), rng.uniform(0.7, 1.3)
        self.sun = np.array(
            [*(np.cos(elevation) * np.array([np.cos(bearing), np.sin(bearing)])), np.sin(elevation)]
        )
        overcast = rng.random()
        self.sky = np.array([105, 155, 225]) * (1 - overcast) + 185 * overcast, np.array([205.0, 212, 220])
        self.shapes = [layers(actor) for actor in world.actors]

    def view(
        self, seconds: float, scene_from_camera: np.ndarray, k: np.ndarray, size: tuple[int, int]
    ) -> View:
        height, width = 2 * size[0], 2 * size[1]
        projection = (
            np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]]) @ k @ np.linalg.inv(scene_from_camera)[:3]
        )
        image = self._background(projection, height, width)
        boxes, eye = self.world.boxes(seconds), scene_from_camera[:3, 3]
        reach = apply(projection, corners(boxes + np.array([0, 0, 0, 3, 3, 0, 0, 0, 0])))
        x, z = reach[..., 0], reach[..., 2]
        in_view = np.flatnonzero((z > _NEAR).any(1) & (x > 0).any(1) & (x < width * z).any(1))
        owners = np.zeros((height, width), np.uint16)
        self._shadows(image, projection, boxes[in_view])
        for index in in_view[_far_to_near(boxes[in_view], eye)]:
            self._actor(image, owners, index, boxes[index], projection, eye)
        image = cv2.transform(
            cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA), np.diag(self.light)
        )
        return View(image, np.bincount(owners[::2, ::2].ravel(), minlength=len(boxes) + 1)[1:])

    def _background(self, projection: np.ndarray, height: int, width: int) -> np.ndarray:
        from_ground = projection[:, [0, 1, 3]]
        image = cv2.warpPerspective(
            self.texture,
            from_ground @ self.scene_from_texture,
            (width, height),
            borderMode=cv2.BORDER_REPLICATE,
        )
        a, b, c = np.linalg.inv(from_ground)[2].astype(np.float32)  # 1 / depth, negative in the sky
        nearness = np.add.outer(
            b * np.arange(height, dtype=np.float32) + c, a * np.arange(width, dtype=np.float32)
        )
        clear = (nearness * 90 - 0.35).clip(0, 1)
        up = (-5 * nearness[:, width // 2]).clip(0, 1)[:, None, None]
        sky = cv2.resize((self.sky[0] * up + self.sky[1] * (1 - up)).astype(np.uint8), (width, height))
        return cv2.blendLinear(image, sky, clear, 1 - clear)

    def _shadows(self, image: np.ndarray, projection: np.ndarray, boxes: np.ndarray) -> None:
        shade = np.zeros_like(image)
        for points in corners(boxes):
            flat = (points - self.sun * 0.8 * points[:, 2:] / self.sun[2])[:, :2].astype(np.float32)
            outline = _outline(apply(projection, np.pad(cv2.convexHull(flat)[:, 0], ((0, 0), (0, 1)))))
            if len(outline):
                cv2.fillConvexPoly(shade, outline, (30, 30, 27), shift=_SUBPIXEL)
        cv2.subtract(image, shade, image)

    def _actor(
        self,
        image: np.ndarray,
        owners: np.ndarray,
        index: int,
        box: np.ndarray,
        projection: np.ndarray,
        eye: np.ndarray,
    ) -> None:
        pose = yaw_pose(box[0], box[1], box[6])
        scene_from_unit = pose @ np.diag([*box[3:6], 1])
        own_eye, sun = apply(np.linalg.inv(scene_from_unit), eye), self.sun @ pose[:3, :3]
        to_pixels = projection @ scene_from_unit
        # Layers at eye level hide the ones above and below them.
        for layer in sorted(
            self.shapes[index], key=lambda parts: _vertical_gap(parts, own_eye[2]), reverse=True
        ):
            for part in sorted(layer, key=lambda part: -_gap(part, own_eye)):
                for face in part.faces:
                    if face.normal @ (own_eye - face.points[0]) > 0 and len(
                        outline := _outline(apply(to_pixels, face.points))
                    ):
                        colour = face.colour * (0.68 + 0.42 * max(face.normal @ sun, -0.2))
                        cv2.fillConvexPoly(image, outline, colour.tolist(), shift=_SUBPIXEL)
                        cv2.fillConvexPoly(owners, outline, int(index) + 1, shift=_SUBPIXEL)


def _gap(part: Part, eye: np.ndarray) -> float:
    return float(np.abs(eye - eye.clip(*part.bounds.T))[:2].sum())


def _vertical_gap(parts: list[Part], height: float) -> float:
    return min(abs(height - np.clip(height, *part.bounds[2])) for part in parts)
