"""Fitting frames to a model's input, and random changes that keep their geometry true."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from ...errors import InputError
from ...geometry.frame import Frame, ImageEdit
from ...geometry.poses import yaw_pose
from ...geometry.rig import CameraRig, Size


def fitting(rig: CameraRig, camera: int, target: Size, zoom: float = 1.0, flip: bool = False) -> ImageEdit:
    """Scale the longer side to the target's width, then cut a landscape image to the target's height.

    Rows go from the top, which is mostly sky, until a quarter of what is left would be above the horizon.
    """
    size = rig.sizes[camera]
    scale = target[1] / max(size)
    height, width = (max(round(side * scale), 1) for side in size)
    resize = (round(height * zoom), round(width * zoom))
    kept = min(height, target[0]) if width >= height else height
    top = int(rows_above(rig.intrinsics[camera], rig.ego_from_camera[camera], scale, height, kept))
    return ImageEdit(resize, (kept, width), top + (resize[0] - height) // 2, (resize[1] - width) // 2, flip)


def rows_above(intrinsics: Tensor, ego_from_camera: Tensor, scale: float, height: int, kept: int) -> Tensor:
    """How many rows go from the top of an image that was scaled to `height`, of which `kept` rows stay."""
    pitch = ego_from_camera[2, 2].clamp(-0.99, 0.99).asin()
    horizon = scale * (intrinsics[1, 2] + intrinsics[1, 1] * pitch.tan())
    return (horizon - kept / 4).round().clamp(0, height - kept)


def fit(frame: Frame, target: Size) -> Frame:
    return frame.edited([fitting(frame.rig, camera, target) for camera in range(len(frame.rig))])


@dataclass(frozen=True)
class Augmentation:
    zoom: tuple[float, float] = (1.0, 1.0)  # of each image
    image_flip: bool = False
    rotation: float = 0.0  # of the ego frame, degrees either way
    shift: float = 0.0  # metres either way
    mirror: bool = False
    image_shift: float = 0.0  # up or down, as a share of the image's height, much as a camera's pitch does
    # Each frame's images get only this many different changes, so that a feature cache can hold them all.
    variants: int | None = None
    one_camera: bool = False  # keep one at random, for a model that looks at each image alone

    def __post_init__(self) -> None:
        if self.variants is not None and not (isinstance(self.variants, int) and self.variants > 0):
            raise InputError(f"variants must be a positive whole number or None, not {self.variants!r}.")

    def __call__(self, frames: list[Frame], target: Size, rng: np.random.Generator) -> list[Frame]:
        """Fit and change a frame and its history. They share one move of the ego frame."""
        x, y = rng.uniform(-self.shift, self.shift, 2)
        move = yaw_pose(x, y, np.radians(rng.uniform(-self.rotation, self.rotation)))
        if self.mirror and rng.random() < 0.5:
            move = move @ np.diag([1.0, -1, 1, 1])

        variant = None if self.variants is None else int(rng.integers(self.variants))
        edits = [self._edits(frame, target, rng, variant) for frame in frames]
        if self.one_camera:
            camera = int(rng.integers(min(map(len, edits))))
            frames, edits = [frame.select([camera]) for frame in frames], [[each[camera]] for each in edits]
        return [frame.edited(each).moved(move) for frame, each in zip(frames, edits)]

    def _edits(
        self, frame: Frame, target: Size, rng: np.random.Generator, variant: int | None
    ) -> list[ImageEdit]:
        if variant is None:
            flips = rng.random(len(frame.rig)) < 0.5
        else:
            rng = np.random.default_rng([zlib.crc32(frame.token.encode(errors="replace")), variant])
            flips = np.full(len(frame.rig), variant % 2 == 1)
        edits = [
            fitting(frame.rig, camera, target, rng.uniform(*self.zoom), self.image_flip and bool(flip))
            for camera, flip in enumerate(flips)
        ]
        if not self.image_shift:
            return edits
        shifts = rng.uniform(-self.image_shift, self.image_shift, len(edits))
        return [replace(e, top=e.top + round(shift * e.size[0])) for e, shift in zip(edits, shifts)]
