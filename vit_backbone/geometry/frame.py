"""One moment seen by a rig, and the edits that keep its images and cameras in step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from ..tensors import resize_smoothly
from .boxes import Boxes
from .rig import CameraRig, Size

LONGEST_GAP = 2.0  # seconds between frames that still follow each other


class Moment(Protocol):
    """A frame, with or without its images."""

    @property
    def scene(self) -> str: ...

    @property
    def seconds(self) -> float | None: ...


def seconds_between(before: Moment, now: Moment) -> float:
    """NaN if either has no time."""
    return math.nan if before.seconds is None or now.seconds is None else now.seconds - before.seconds


def follows(now: Moment, before: Moment) -> bool:
    """Whether `before` can be the history of `now`: the same scene, and by any times at most 2 s earlier."""
    gap = seconds_between(before, now)
    return before.scene == now.scene and (math.isnan(gap) or 0 < gap <= LONGEST_GAP)


@dataclass(frozen=True)
class ImageEdit:
    """Resize, then cut out `size` from (`top`, `left`), padding with black, then mirror."""

    resize: Size
    size: Size
    top: int = 0
    left: int = 0
    flip: bool = False


@dataclass(frozen=True)
class Frame:
    """One moment seen by a rig. Its edits return a new frame whose rig matches its images.

    Args:
        images: RGB uint8 [3, H, W], one for each of `rig.names`.
        rig: The cameras.
        annotations: The labelled boxes, in the ego frame.
        world_from_ego: The car's 4x4 pose, which history needs.
        token: The frame's name.
        scene: The drive's name. History never crosses from one scene to another.
        ignored_boxes: Where objects may be that are not annotated, in the ego frame.
        ignored_regions: The same in each image: [R, 4] left, top, right and bottom in pixels.
        seconds: When it was taken, on any clock, or None. Velocities need it.
        uncut_rig: The rig before the images were cut to a model's size. Scores count what it sees.
    """

    images: tuple[Tensor, ...]
    rig: CameraRig
    annotations: Boxes = field(default_factory=Boxes.of)
    world_from_ego: np.ndarray | None = None
    token: str = ""
    scene: str = ""
    ignored_boxes: Boxes = field(default_factory=Boxes.of)
    ignored_regions: tuple[np.ndarray, ...] = ()
    seconds: float | None = None
    uncut_rig: CameraRig | None = None

    def __post_init__(self) -> None:
        check_sizes(self.images, self.rig)
        for name, image in zip(self.rig.names, self.images):
            if image.is_floating_point() and not image.isfinite().all():
                raise InputError(f"The image of {name} holds NaN or infinity. Give RGB bytes, 0 to 255.")
        object.__setattr__(self, "ignored_regions", regions_by_camera(self.ignored_regions, self.rig))

    @property
    def boxes(self) -> Tensor:
        """[K, 9] centre x y z, length, width, height, yaw, velocity x y."""
        return torch.tensor(self.annotations.values, dtype=torch.float32)

    def edited(self, edits: Sequence[ImageEdit]) -> "Frame":
        """Each image resized, cropped, padded or flipped by its `ImageEdit`, with a rig to match."""
        images, maps = zip(*(_edit(image, edit) for image, edit in zip(self.images, edits, strict=True)))
        rig = self.rig.warped(torch.stack(maps), [edit.size for edit in edits])
        regions = tuple(map(_edit_regions, self.ignored_regions, maps, rig.sizes))
        return replace(self, images=images, rig=rig, ignored_regions=regions)

    def resized(self, size: Size) -> "Frame":
        """Every image scaled to (height, width)."""
        return self.edited([ImageEdit(size, size)] * len(self.rig))

    def select(self, cameras: Sequence[int | str]) -> "Frame":
        """The frame of these cameras, by index or name, in this order."""
        rig = self.rig.select(cameras)
        kept = [self.rig.names.index(name) for name in rig.names]
        images, regions = tuple(self.images[i] for i in kept), tuple(self.ignored_regions[i] for i in kept)
        uncut = self.uncut_rig and self.uncut_rig.select(rig.names)
        return replace(self, rig=rig, images=images, ignored_regions=regions, uncut_rig=uncut)

    def moved(self, new_from_ego: np.ndarray) -> "Frame":
        """The same images, with the cameras and boxes in another ego frame."""
        world = None if self.world_from_ego is None else self.world_from_ego @ np.linalg.inv(new_from_ego)
        return replace(
            self,
            rig=self.rig.moved(new_from_ego),
            uncut_rig=self.uncut_rig and self.uncut_rig.moved(new_from_ego),
            annotations=self.annotations.moved(new_from_ego),
            world_from_ego=world,
            ignored_boxes=self.ignored_boxes.moved(new_from_ego),
        )


def regions_by_camera(regions: Sequence[np.ndarray], rig: CameraRig) -> tuple[np.ndarray, ...]:
    """One array [R, 4] for each camera, also where no regions were given."""
    if not any(len(boxes) for boxes in regions):
        return (np.zeros((0, 4)),) * len(rig)
    if len(regions) != len(rig) or any(len(boxes) and np.shape(boxes)[1:] != (4,) for boxes in regions):
        raise InputError(f"ignored_regions must hold one array [R, 4] for each of the {len(rig)} cameras.")
    return tuple(np.asarray(boxes, float).reshape(-1, 4) for boxes in regions)


def check_sizes(images: Sequence[Tensor], rig: CameraRig) -> None:
    if len(images) != len(rig):
        raise InputError(f"There are {len(images)} images for the rig's {len(rig)} cameras.")
    for image, name, size in zip(images, rig.names, rig.sizes):
        if tuple(image.shape) != (3, *size):
            raise InputError(
                f"The image of {name} is {list(image.shape)}, but its camera is calibrated for {[3, *size]}. "
                "Resize with frame.resized(), which updates the rig too."
            )


def _edit_regions(regions: np.ndarray, new_from_old: Tensor, size: Size) -> np.ndarray:
    """Cut to the new image. Those that fall outside it are dropped."""
    matrix = new_from_old.numpy()
    ends = np.sort(regions.reshape(-1, 2, 2) @ matrix[:2, :2].T + matrix[:2, 2], axis=1)
    ends = ends.clip(-0.5, np.array(size[::-1]) - 0.5)
    return ends[(ends[:, 1] > ends[:, 0]).all(1)].reshape(-1, 4)


def pixel_map(old_size: Size, edit: ImageEdit) -> Tensor:
    """The affine map [3, 3] from the pixels of an image of `old_size` to those of the edited image."""
    sy, sx = (new / old for new, old in zip(edit.resize, old_size))
    x, y = [sx, 0, (sx - 1) / 2 - edit.left], [0, sy, (sy - 1) / 2 - edit.top]
    if edit.flip:
        x = [-sx, 0, edit.size[1] - 1 - x[2]]
    return torch.tensor([x, y, [0, 0, 1]], dtype=torch.float64)


def _edit(image: Tensor, edit: ImageEdit) -> tuple[Tensor, Tensor]:
    old_size, (new_h, new_w), (height, width) = (image.shape[1], image.shape[2]), edit.resize, edit.size
    if old_size != edit.resize:
        image = resize_smoothly(image[None], edit.resize)[0]
    image = F.pad(image, (-edit.left, edit.left + width - new_w, -edit.top, edit.top + height - new_h))
    return image.flip(2) if edit.flip else image, pixel_map(old_size, edit)
