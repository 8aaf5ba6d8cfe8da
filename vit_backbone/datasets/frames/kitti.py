"""KITTI's object layout, and its conventions, which some info files share."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ... import limits
from ...errors import InputError
from ...files import read_text
from ...geometry.boxes import Boxes
from ...geometry.plausibility import check_plausible
from ...geometry.poses import apply, numbers, pose
from ...geometry.rig import CameraRig
from ..images import list_images
from .record import FrameRecord, FrameSource, naming, no_such_split, stored_size

CAMERA = "CAM2"  # the left colour camera, as mmdet3d calls it
# Boxes stand upright in the frame of the reference camera, which is 1.65 m above the road. So the ego
# frame is level with that camera, and has its origin on the road below it.
EGO_FROM_REFERENCE = pose([[0, 0, 1], [-1, 0, 0], [0, -1, 0]], (0, 0, 1.65))


def split_projection(projection: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A projection matrix as intrinsics and `reference_from_camera`. Its last column is the offset."""
    matrix = numbers(projection, name, (3, 4), (4, 4), (3, 3))[:3]
    if np.linalg.det(matrix[:, :3]) == 0:
        raise InputError(f"{name} has no focal length. Give the camera's projection matrix.")
    offset = np.linalg.solve(matrix[:, :3], matrix[:, 3:].sum(1))
    return matrix[:, :3], pose(np.eye(3), -offset)


def from_camera_frame(rows: np.ndarray, ego_from_reference: np.ndarray) -> np.ndarray:
    """Rows of bottom centre, length, height, width and rotation about y, as our values [K, 9]."""
    length, height, width, rotation = rows[:, 3:].T
    centres = apply(ego_from_reference, rows[:, :3]) + np.outer(height / 2, (0, 0, 1))
    yaw = (np.pi / 2 - rotation) % (2 * np.pi) - np.pi
    return np.column_stack([centres, length, width, height, yaw, np.full((len(rows), 2), np.nan)])


def _has_frames(folder: Path) -> bool:
    """mmdet3d gives Waymo's five cameras a layout like KITTI's, but describes them in info files."""
    return (folder / "image_2").is_dir() and (folder / "calib").is_dir() and not (folder / "image_4").exists()


def is_kitti(folder: Path) -> bool:
    return _has_frames(folder) or _has_frames(folder / "training")


def split_files(folder: Path) -> dict[str, Path]:
    """Beside `training/`, or in the folder itself."""
    roots = [folder, *([folder.resolve().parent] if _has_frames(folder) else [])]
    lists = (path for root in reversed(roots) for path in sorted(root.glob("ImageSets/[!.]*.txt")))
    return {path.stem: path for path in lists}


def _lines(path: Path) -> list[str]:
    return read_text(path, limits.LABEL_BYTES).splitlines()


def _listed(path: Path) -> list[str]:
    return [line.strip() for line in _lines(path) if line.strip()]


class Kitti(FrameSource):
    """The frames are single pictures: each is a scene of its own, with no time and no pose."""

    def __init__(self, root: Path, split: str | None) -> None:
        self.path, self.split, self.lists = root, split, split_files(root)
        part = "testing" if split == "test" and _has_frames(root / "testing") else "training"
        self.folder = root if _has_frames(root) else root / part
        self.images: dict[str, Path] = {}
        for image in list_images(self.folder / "image_2"):
            if self.images.setdefault(image.stem, image) != image:
                raise InputError(f"{image} and {self.images[image.stem].name} are one frame. Keep one.")
        if split is not None and split not in self.lists:
            raise no_such_split(root, split, list(self.lists), f"List its frames in ImageSets/{split}.txt.")
        self.names = list(self.images) if split is None else _listed(self.lists[split])
        if absent := [name for name in self.names if name not in self.images]:
            raise InputError(
                f"{self.lists[str(split)]} lists {absent[0]!r}, which has no image in "
                f"{self.folder / 'image_2'}. List the names of the images, without their endings."
            )

    def __len__(self) -> int:
        return len(self.names)

    def place(self, index: int) -> str:
        return f"{self.folder}, frame {self.names[index]}"

    def warnings(self) -> Iterator[str]:
        if orphans := [p for p in self.folder.glob("label_2/[!.]*.txt") if p.stem not in self.images]:
            yield (
                f"{min(orphans)} has no image in image_2, so its boxes are not used. Add the image, or "
                f"remove the file. This concerns {len(orphans):,} of the label files."
            )
        if {"train", "val"} <= set(self.lists):
            train, val = self.lists["train"], self.lists["val"]
            if both := set(_listed(train)) & set(_listed(val)):
                yield (
                    f"{val}: {len(both)} of its frames, such as {min(both)}, are in {train.name} too, which "
                    "makes scores too high. Keep each frame in one list."
                )

    def _record(self, index: int) -> FrameRecord:
        name = self.names[index]
        image = self.images[name]
        rig = _rig(self.folder / "calib" / f"{name}.txt", stored_size(image))
        labels = self.folder / "label_2"
        boxes, regions = (
            _objects(labels / f"{name}.txt") if labels.is_dir() else (Boxes.of(), np.zeros((0, 4)))
        )
        return FrameRecord(name, name, 0.0, (image,), rig, None, boxes, ignored_regions=(regions,))


def _rig(path: Path, size: tuple[int, int]) -> CameraRig:
    found = [
        line.partition(":")[2].split() for line in _lines(path) if line.partition(":")[0].strip() == "P2"
    ]
    with naming(f"calib/{path.name}"):
        if len(found) != 1:
            raise InputError("it must have one line that starts with `P2:`, the colour camera's projection.")
        intrinsics, reference_from_camera = split_projection(found[0], "P2")
        rig = CameraRig([CAMERA], [intrinsics], [EGO_FROM_REFERENCE @ reference_from_camera], [size])
        check_plausible(rig)
    return rig


def _objects(path: Path) -> tuple[Boxes, np.ndarray]:
    """The boxes, and the DontCare regions."""
    labels, rows, regions = [], [], []
    for number, words in enumerate(map(str.split, _lines(path)), 1):
        if not words:
            continue
        with naming(f"label_2/{path.name}, line {number}"):
            if len(words) not in (15, 16):  # the last may be a score
                raise InputError(f"it has {len(words)} values. Give a type without spaces, and 14 numbers.")
            values = numbers(words[1:15], "the line", (14,))
            height, width, length, x, y, z, rotation = values[7:]
            if words[0].lower() == "dontcare":
                regions.append(values[3:7])
            elif min(height, width, length) <= 0:
                raise InputError(f"the {words[0]} has no 3D size. Give one, or make its type DontCare.")
            else:
                labels.append(words[0].lower())
                rows.append([x, y, z, length, height, width, rotation])
    boxes = Boxes.of(from_camera_frame(np.reshape(rows, (-1, 7)), EGO_FROM_REFERENCE), labels)
    return boxes, np.reshape(regions, (-1, 4))
