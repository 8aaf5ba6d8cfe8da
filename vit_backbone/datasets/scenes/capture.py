"""A generated scene through a rig with nuScenes' layout."""

from typing import NamedTuple

import numpy as np
import torch

from ...geometry.boxes import Boxes
from ...geometry.frame import Frame
from ...geometry.poses import pose, yaw_pose
from ...geometry.rig import NUSCENES_CAMERAS, CameraRig, Size
from ..results_file import with_attributes
from .render import Renderer
from .world import FRAME_STEP, make_world

SIZE = (252, 448)
CLASSES = ("car", "truck", "pedestrian")
STREAMS = {"train": 0, "val": 1, "demo": 2}  # each has its own seeds, so that they share no scene
# x, y, z, yaw in degrees, focal length in image widths, and seconds before the frame's own timestamp.
_CAMERAS = (
    (1.70, 0.02, 1.51, 0, 0.791, 0.035),
    (1.55, -0.49, 1.50, -56, 0.788, 0.028),
    (1.52, 0.49, 1.51, 55, 0.795, 0.043),
    (0.03, 0.00, 1.58, 180, 0.506, 0.010),
    (1.04, 0.48, 1.59, 109, 0.785, 0.001),
    (1.01, -0.48, 1.56, -111, 0.787, 0.020),
)
DELAYS = tuple(camera[5] for camera in _CAMERAS)
_FORWARD = pose([[0, 0, 1], [-1, 0, 0], [0, -1, 0]], 0)
_FEWEST_PIXELS = 1.5e-4  # of an image; an actor that shows less counts as hidden


class Capture(NamedTuple):
    images: list[np.ndarray]
    boxes: Boxes  # in the world frame; `points` counts visible pixels
    actors: np.ndarray  # which actor each box is


class Scene:
    """The same seed, stream, number and length always give the same scene."""

    def __init__(self, seed: int, stream: str, number: int, frames: int, size: Size = SIZE) -> None:
        self.name, self.frames = f"{stream}-{number:05d}", frames
        self.world = make_world((seed, STREAMS[stream], number), frames)
        self.renderer = Renderer(self.world)
        rng = np.random.default_rng((*self.world.seed, 2))
        x, y = rng.uniform(200, 1800, 2)
        self.world_from_scene = yaw_pose(x, y, rng.uniform(-np.pi, np.pi))
        (height, width), mounts, intrinsics = size, [], []
        for x, y, z, yaw, focal, _ in _CAMERAS:
            mounts.append(yaw_pose(x, y, np.radians(yaw + rng.normal(0, 0.5)), z) @ _FORWARD)
            f = focal * width * rng.uniform(0.995, 1.005)
            intrinsics.append([[f, 0, 0.51 * width - 0.5], [0, f, 0.545 * height - 0.5], [0, 0, 1]])
        self.mounts = CameraRig(NUSCENES_CAMERAS, intrinsics, mounts, [size] * len(mounts))

    def world_from_ego(self, seconds: float) -> np.ndarray:
        return self.world_from_scene @ self.world.scene_from_ego(seconds)

    def capture(self, index: int) -> Capture:
        seconds, rig = index * FRAME_STEP, self.mounts
        views = [
            self.renderer.view(seconds - delay, self.world.scene_from_ego(seconds - delay) @ mount, k, size)
            for delay, mount, k, size in zip(
                DELAYS, rig.ego_from_camera.numpy(), rig.intrinsics.numpy(), rig.sizes
            )
        ]
        pixels = np.sum([view.pixels for view in views], 0)
        pixels[pixels < _FEWEST_PIXELS * np.prod(rig.sizes[0])] = 0
        boxes = Boxes.of(
            self.world.boxes(seconds), [actor.kind for actor in self.world.actors], points=pixels
        )
        actors = np.flatnonzero(np.isin(boxes.labels, CLASSES))
        boxes = with_attributes(boxes[actors].moved(self.world_from_scene))
        return Capture([view.image for view in views], boxes, actors)

    def frame(self, index: int) -> Frame:
        """A frame in memory, as the table reader would return it."""
        images, boxes, _ = self.capture(index)
        seconds, rig = index * FRAME_STEP, self.mounts
        world = self.world_from_ego(seconds)
        moves = np.linalg.inv(world) @ np.array([self.world_from_ego(seconds - delay) for delay in DELAYS])
        tensors = tuple(torch.from_numpy(image).permute(2, 0, 1) for image in images)
        return Frame(
            tensors,
            rig.moved(moves),
            boxes.moved(world, inverse=True),
            world,
            f"{self.name}-{index}",
            self.name,
        )
