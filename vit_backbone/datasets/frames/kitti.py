"""KITTI's object layout, and its conventions, which some info files share."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ... import limits
from ...errors import InputError
from ...files import read_text
from ...geometry.boxes import Boxes
from ...geometry.poses import apply, numbers, pose
from ...geometry.rig import CameraRig
from ..images import list_images
from .record import FrameRecord, FrameSource, naming, no_such_split, overlap_faults, stored_size
from .trust import Trust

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
    beside = text_files(folder.resolve().parent / "ImageSets") if (folder / "calib").is_dir() else {}
    return beside | text_files(folder / "ImageSets")


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in paths:
        if found.setdefault(path.stem, path) != path:
            raise InputError(f"{path} and {found[path.stem].name} have one name. Keep one.")
    return found


def text_files(folder: Path) -> dict[str, Path]:
    return by_stem(sorted(folder.glob("[!.]*.[tT][xX][tT]")))


def lines(path: Path) -> list[str]:
    return read_text(path, limits.LABEL_BYTES).splitlines()


def listed(path: Path) -> list[str]:
    return [line.strip() for line in lines(path) if line.strip()]


class Kitti(FrameSource):
    """The frames are single pictures: each is a scene of its own, with no time and no pose."""

    def __init__(self, root: Path, split: str | None) -> None:
        self.path, self.split, self.lists = root, split, split_files(root)
        part = "testing" if split == "test" and _has_frames(root / "testing") else "training"
        self.folder = root if _has_frames(root) else root / part
        self.trust = Trust.in_folder(root)
        self.images = by_stem(list_images(self.folder / "image_2"))
        self.calibrations, self.labels = (text_files(self.folder / name) for name in ("calib", "label_2"))
        if split is not None and split not in self.lists:
            raise no_such_split(root, split, list(self.lists), f"List its frames in ImageSets/{split}.txt.")
        self.names = list(self.images) if split is None else listed(self.lists[split])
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
        if orphans := [path for name, path in self.labels.items() if name not in self.images]:
            yield (
                f"{min(orphans)} has no image in image_2, so its boxes are not used. Add the image, or "
                f"remove the file. This concerns {len(orphans):,} of the label files."
            )

    def split_faults(self) -> Iterator[str]:
        return list_faults(self.lists)

    def _record(self, index: int) -> FrameRecord:
        name = self.names[index]
        image = self.images[name]
        calibration = self.calibrations.get(name, self.folder / "calib" / f"{name}.txt")
        rows = []
        if (self.folder / "label_2").is_dir():
            path = self.labels.get(name, self.folder / "label_2" / f"{name}.txt")
            rows = [(f"label_2/{path.name}, line {n}", line.split()) for n, line in enumerate(lines(path), 1)]
        boxes, regions = read_objects(rows)
        rig = read_rig(calibration, stored_size(image))
        return FrameRecord(name, name, 0.0, (image,), rig, None, boxes, ignored_regions=(regions,))


def list_faults(lists: dict[str, Path]) -> Iterator[str]:
    """The split `test` has a folder of its own, in which the same names are other frames."""
    if names := {split: listed(path) for split, path in lists.items() if split != "test"}:
        yield from overlap_faults(lists[min(names)].parent, names)


def read_matrix(path: Path, *keys: str) -> np.ndarray:
    """The numbers on the line of a calibration file that starts with one of `keys`."""
    rows = (line.replace(":", " ").split() for line in lines(path))
    found = [words[1:] for words in rows if words and words[0] in keys]
    with naming(f"calib/{path.name}"):
        if len(found) != 1:
            raise InputError(f"it must have one line that starts with `{keys[0]}`.")
        return numbers(found[0], keys[0], (3, 4), (4, 4), (3, 3))


def read_rig(path: Path, size: tuple[int, int]) -> CameraRig:
    projection = read_matrix(path, "P2")
    with naming(f"calib/{path.name}"):
        intrinsics, reference_from_camera = split_projection(projection, "P2")
        return CameraRig([CAMERA], [intrinsics], [EGO_FROM_REFERENCE @ reference_from_camera], [size])


def read_objects(label_lines: Iterable[tuple[str, list[str]]]) -> tuple[Boxes, np.ndarray]:
    """The boxes and the DontCare regions, from each line's place and words."""
    labels, rows, regions = [], [], []
    for place, words in label_lines:
        if not words:
            continue
        with naming(place):
            if len(words) not in (15, 16):  # the last may be a score
                raise InputError("give a type without spaces, and 14 numbers after it.")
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
