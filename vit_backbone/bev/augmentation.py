"""Fitting frames to a model's input, and random changes that keep their geometry true."""

from dataclasses import dataclass

import numpy as np

from ..geometry.frame import Frame, ImageEdit
from ..geometry.poses import yaw_pose
from ..geometry.rig import Size


def fitting(size: Size, target: Size, zoom: float = 1.0, flip: bool = False) -> ImageEdit:
    """Scale the longer side to the target's width. A landscape image then loses rows above, mostly sky."""
    scale = target[1] / max(size)
    height, width = (max(round(side * scale), 1) for side in size)
    resize = (round(height * zoom), round(width * zoom))
    kept = min(height, target[0]) if width >= height else height
    top = resize[0] - kept - (resize[0] - height) // 2
    return ImageEdit(resize, (kept, width), top, (resize[1] - width) // 2, flip)


def fit(frame: Frame, target: Size) -> Frame:
    return frame.edited([fitting(size, target) for size in frame.rig.sizes])


@dataclass(frozen=True)
class Augmentation:
    zoom: tuple[float, float] = (1.0, 1.0)  # of each image
    image_flip: bool = False
    rotation: float = 0.0  # of the ego frame, degrees either way
    shift: float = 0.0  # metres either way
    mirror: bool = False

    def __call__(self, frames: list[Frame], target: Size, rng: np.random.Generator) -> list[Frame]:
        """Fit and change a frame and its history. They share one move of the ego frame."""
        x, y = rng.uniform(-self.shift, self.shift, 2)
        move = yaw_pose(x, y, np.radians(rng.uniform(-self.rotation, self.rotation)))
        if self.mirror and rng.random() < 0.5:
            move = move @ np.diag([1.0, -1, 1, 1])

        def edit(size: Size) -> ImageEdit:
            return fitting(size, target, rng.uniform(*self.zoom), self.image_flip and rng.random() < 0.5)

        return [frame.edited([edit(size) for size in frame.rig.sizes]).moved(move) for frame in frames]
