"""Raw tables in the nuScenes schema, which Lyft's data shares."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...files import read_json
from ...geometry.boxes import Boxes
from ...geometry.poses import quaternion_poses
from ...geometry.rig import NUSCENES_CAMERAS, CameraRig
from ..nuscenes import DETECTION_NAMES, OFFICIAL_SPLITS, official_split
from .documents import read_document
from .record import FrameRecord, FrameSource, naming, never_counted, overlap_faults
from .table_index import load_index
from .trust import Trust

GENERATED_VERSION = 1  # of `generated.json`, which marks a folder written by `vit-backbone scenes`


def _version(folder: Path) -> str:
    return Path(os.path.abspath(folder)).name


def _custom_splits(folder: Path) -> dict[str, list[str]]:
    path = folder / "splits.json"
    splits = read_document(path) if path.exists() else {}
    if not isinstance(splits, dict) or not all(
        isinstance(scenes, list) and all(isinstance(name, str) for name in scenes)
        for scenes in splits.values()
    ):
        raise InputError(f'{path} must list the scenes of each split, as {{"val": ["scene-0001"]}}.')
    return splits


def list_splits(folder: Path) -> list[str]:
    return [*_custom_splits(folder), *OFFICIAL_SPLITS.get(_version(folder), ())]


class Tables(FrameSource):
    """A frame's ego frame is the car's at the lidar's timestamp, or without one at the first camera's."""

    def __init__(self, folder: Path, split: str | None) -> None:
        self.path, self.split, self.trust = folder, split, Trust.in_folder(folder)
        with naming(folder):
            marker = folder / "generated.json"
            if marker.exists() and read_json(marker)["version"] != GENERATED_VERSION:
                raise InputError("a later release generated these scenes. Upgrade vit-backbone.")
            self.arrays = load_index(folder)
            self.uncounted = never_counted([self.arrays["box_codes"][:, 2]])
            scenes = self.arrays["scene"]
            self.samples = np.arange(len(scenes))
            if split is not None:
                self.samples = self.samples[np.isin(scenes, self._split(split, sorted(set(scenes))))]

    def _split(self, split: str, scenes: list[str]) -> list[str]:
        custom = _custom_splits(self.path)
        return custom[split] if split in custom else official_split(split, scenes, _version(self.path))

    def __len__(self) -> int:
        return len(self.samples)

    def _rows(self, kind: str, sample: int) -> range:
        return range(*np.searchsorted(self.arrays[f"{kind}_sample"], [sample, sample + 1]))

    def exposure_seconds(self, index: int) -> dict[str, float]:
        channels, seconds = self.arrays["shot_channel"], self.arrays["shot_seconds"]
        rows = self._rows("shot", self.samples[index])
        return {str(channels[i]): seconds[i] for i in rows if channels[i] != "LIDAR_TOP" and seconds[i]}

    def split_faults(self) -> Iterator[str]:
        path, splits = self.path / "splits.json", _custom_splits(self.path)
        for split, scenes in splits.items():
            if self.split in (None, split) and (absent := set(scenes) - set(self.arrays["scene"].tolist())):
                yield (
                    f"{path}: {len(absent)} of the scenes of {split!r}, such as {min(absent)!r}, have no "
                    "frames in the tables. List scenes by their `name` in scene.json."
                )
        yield from overlap_faults(path, splits)

    def _record(self, index: int) -> FrameRecord:
        data, sample = self.arrays, self.samples[index]
        shots: dict[str, int] = {}
        for row in self._rows("shot", sample):
            if shots.setdefault(channel := str(data["shot_channel"][row]), row) != row:
                raise InputError(f"sample_data.json has two key frames of {channel} for it. Keep one.")
        names = [name for name in NUSCENES_CAMERAS if name in shots]
        names += sorted(set(shots) - {*names, "LIDAR_TOP"})
        if not names:
            raise InputError("sample_data.json has no camera key frame for it.")
        rows = [shots[name] for name in names]
        reference = shots.get("LIDAR_TOP", rows[0])
        world = quaternion_poses(data["shot_pose"][[reference]], ["ego_pose"])[0]
        # Each image has an ego pose of its own, because the car moves between the exposures.
        poses = (
            np.linalg.inv(world)
            @ quaternion_poses(data["shot_pose"][rows], [f"{name}'s ego_pose" for name in names])
            @ quaternion_poses(data["shot_mount"][rows], [f"{name}'s calibrated_sensor" for name in names])
        )
        rig = CameraRig(names, data["shot_intrinsics"][rows], poses, data["shot_size"][rows].tolist())

        found = list(self._rows("box", sample))
        category, attribute, points = data["box_codes"][found].T
        labels = [DETECTION_NAMES.get(name, name) for name in data["words"][category]]
        boxes = Boxes.of(
            data["box_values"][found], labels, attributes=data["words"][attribute], points=points
        )
        root = Path(os.path.abspath(self.path)).parent
        paths = tuple(root / data["shot_file"][row].decode() for row in rows)
        token, scene, seconds = (data[key][sample].item() for key in ("token", "scene", "seconds"))
        return FrameRecord(token, scene, seconds, paths, rig, world, boxes.moved(world, inverse=True))
