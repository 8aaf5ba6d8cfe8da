"""KITTI's tracking layout: drives at 10 Hz, with GPS poses and an id for each object."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...geometry.boxes import Boxes
from ...geometry.poses import numbers, pose, rigid
from ..images import list_images
from . import kitti
from .record import FrameRecord, FrameSource, naming, no_such_split, stored_size
from .trust import Trust

RATE = 10  # frames a second
_EARTH_RADIUS = 6378137  # metres
_REACH = 5  # frames to each side from which an object's velocity is taken, as far as in nuScenes


def _has_drives(folder: Path) -> bool:
    return (folder / "image_02").is_dir() and (folder / "calib").is_dir()


def is_tracking(folder: Path) -> bool:
    return _has_drives(folder) or _has_drives(folder / "training") or _has_drives(folder / "testing")


def _drive_names(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.glob("image_02/[!.]*") if path.is_dir())


def list_splits(root: Path) -> list[str]:
    return list(dict.fromkeys([*kitti.split_files(root), *["test"] * _has_drives(root / "testing")]))


class KittiTracking(FrameSource):
    """Each drive is a scene. A split lists drives."""

    def __init__(self, root: Path, split: str | None) -> None:
        self.path, self.trust, self.lists = root, Trust.in_folder(root), kitti.split_files(root)
        if split is not None and split not in list_splits(root):
            raise no_such_split(root, split, list_splits(root), f"List its drives in ImageSets/{split}.txt.")
        parts = ("testing", "training") if split == "test" else ("training", "testing")
        self.folder = next(path for path in (root, *(root / part for part in parts)) if _has_drives(path))
        present = _drive_names(self.folder)
        names = kitti.listed(self.lists[split]) if split in self.lists else present
        if absent := set(names) - set(present):
            raise InputError(
                f"{self.lists[str(split)]} lists {min(absent)!r}, which is no folder in "
                f"{self.folder / 'image_02'}. List the names of the drives."
            )
        with naming(self.folder):
            drives = [_Drive(self.folder, name) for name in dict.fromkeys(names)]
        self.frames = [(drive, number) for drive in drives for number in sorted(drive.images)]

    def __len__(self) -> int:
        return len(self.frames)

    def place(self, index: int) -> str:
        drive, number = self.frames[index]
        return f"{self.folder}, drive {drive.name}, frame {number}"

    def split_faults(self) -> Iterator[str]:
        return kitti.list_faults(self.lists)

    def _record(self, index: int) -> FrameRecord:
        drive, number = self.frames[index]
        return drive.record(number)


class _Drive:
    def __init__(self, folder: Path, name: str) -> None:
        def file(kind: str) -> Path:
            return kitti.text_files(folder / kind).get(name, folder / kind / f"{name}.txt")

        self.name, self.images = name, dict[int, Path]()
        for image in list_images(folder / "image_02" / name):
            if not image.stem.isdecimal() or self.images.setdefault(int(image.stem), image) != image:
                raise InputError(f"{image} must be named by a frame number of its own. Move or rename it.")
        if not self.images:
            raise InputError(f"image_02/{name} holds no images. Add them, or remove the folder.")
        self.rig = kitti.read_rig(file("calib"), stored_size(self.images[min(self.images)]))
        self.poses = _ego_poses(file("oxts"), file("calib")) if (folder / "oxts").is_dir() else None
        self.objects = _objects(file("label_02")) if (folder / "label_02").is_dir() else {}
        if self.poses is not None:
            if len(self.poses) <= (last := max([*self.images, *self.objects])):
                raise InputError(f"oxts/{name}.txt has no line for frame {last}. Give one for each frame.")
            self.tracks: dict[int, dict[int, np.ndarray]] = defaultdict(dict)  # id, frame: world position
            for number, (boxes, _) in self.objects.items():
                for track, box in zip(boxes.ids.tolist(), boxes.moved(self.poses[number]).values):
                    self.tracks[track][number] = box[:3]

    def record(self, number: int) -> FrameRecord:
        boxes, regions = self.objects.get(number) or kitti.read_objects([])
        world = None if self.poses is None else self.poses[number]
        if world is not None:
            velocities = np.reshape([self._velocity(track, number) for track in boxes.ids.tolist()], (-1, 3))
            boxes = replace(boxes, values=np.hstack([boxes.values[:, :7], velocities @ world[:3, :2]]))
        token, seconds, paths = f"{self.name}-{number:06}", number / RATE, (self.images[number],)
        return FrameRecord(token, self.name, seconds, paths, self.rig, world, boxes, Boxes.of(), (regions,))

    def _velocity(self, track: int, number: int) -> np.ndarray:
        """In the world frame. NaN for an object that is in no other frame nearby."""
        places = self.tracks[track]
        seen = [other for other in range(number - _REACH, number + _REACH + 1) if other in places]
        if track < 0 or len(seen) < 2:
            return np.full(3, np.nan)
        return (places[seen[-1]] - places[seen[0]]) * RATE / (seen[-1] - seen[0])


def _objects(path: Path) -> dict[int, tuple[Boxes, np.ndarray]]:
    """Each frame's boxes and DontCare regions. A line is a frame and an id, then as in the object layout."""
    rows, ids = defaultdict(list), defaultdict(list)
    for line, words in enumerate(map(str.split, kitti.lines(path)), 1):
        if words:
            with naming(place := f"label_02/{path.name}, line {line}"):
                if len(words) < 3 or not words[0].isdecimal():
                    raise InputError("it must start with the frame's number, the object's id and its type.")
                rows[int(words[0])].append((place, words[2:]))
                if words[2].lower() != "dontcare":
                    ids[int(words[0])].append(int(words[1]))
    found = {number: kitti.read_objects(own) for number, own in rows.items()}
    return {n: (replace(boxes, ids=np.array(ids[n], int)), regions) for n, (boxes, regions) in found.items()}


def _ego_poses(oxts: Path, calibration: Path) -> np.ndarray:
    """[frames, 4, 4] in a world of east, north and up, with its origin at the first GPS position."""
    from scipy.spatial.transform import Rotation  # slow to import

    rows = [line.split()[:6] for line in kitti.listed(oxts)]
    values = numbers(rows, f"oxts/{oxts.name}", (max(len(rows), 1), 6))
    latitude, longitude = np.radians(values[:, :2].T)
    mercator = np.column_stack([longitude, np.log(np.tan(np.pi / 4 + latitude / 2))])
    positions = np.column_stack([_EARTH_RADIUS * np.cos(latitude[0]) * mercator, values[:, 2]])
    rotations = Rotation.from_euler("xyz", values[:, 3:]).as_matrix()  # roll, pitch and yaw
    world_from_imu = np.array([pose(*parts) for parts in zip(rotations, positions - positions[0])])
    ego_from_imu = kitti.EGO_FROM_REFERENCE @ pose(kitti.read_matrix(calibration, "R_rect", "R0_rect"), 0)
    for keys in (("Tr_velo_cam", "Tr_velo_to_cam"), ("Tr_imu_velo", "Tr_imu_to_velo")):
        ego_from_imu = ego_from_imu @ rigid(kitti.read_matrix(calibration, *keys), keys[0])
    return world_from_imu @ np.linalg.inv(ego_from_imu)
