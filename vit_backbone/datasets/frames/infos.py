"""Info files: mmdet3d 1.x's (`data_list`), and the older kind that BEVFormer uses (`infos`)."""

import pickle
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ... import limits
from ...errors import InputError
from ...files import check_file_size
from ...geometry.frame import LONGEST_GAP
from ...geometry.poses import numbers
from ...geometry.rig import CameraRig
from ...pickles import SafeUnpickler
from . import info_entries
from .clocks import ticks_per_second, unit_of_date
from .record import FrameRecord, FrameSource, naming, never_counted, stored_size
from .trust import Trust

BOX_LAYOUTS = {
    "bevformer": "mmdet3d up to 0.18, BEVFormer, VAD, UniAD 1.0: w, l, h and -yaw - pi/2",
    "mmdet3d-1.0": "mmdet3d 1.0 release candidates, StreamPETR: l, w, h and yaw",
    "uniad-2025": "UniAD from 2025: w, l, h and yaw",
}
_IMAGE_FOLDERS = {
    "kitti": {f"CAM{number}": f"image_{number}" for number in range(4)},
    "waymo": {
        f"CAM_{side}": f"image_{number}"
        for number, side in enumerate(("FRONT", "FRONT_LEFT", "FRONT_RIGHT", "SIDE_LEFT", "SIDE_RIGHT"))
    },
}


def split_files(folder: Path) -> dict[str, Path]:
    """A folder's info files by the split in their names, as in kitti_infos_val.pkl."""
    found: dict[str, list[Path]] = {}
    for path in folder.glob("[!.]*.pkl"):
        if match := re.search(r"(?:^|_)infos_(?:.*_)?(train|val|trainval|test)$", path.stem):
            found.setdefault(match[1], []).append(path)
    return {split: paths[0] for split, paths in sorted(found.items()) if len(paths) == 1}


def _unpickle(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return SafeUnpickler(file).load()
    except InputError as error:
        raise InputError(f"{error}. Info files may hold only plain and numpy data.") from error
    except (pickle.UnpicklingError, EOFError, OSError, MemoryError, SystemError) as error:
        raise InputError(f"it is cut off or not a pickle ({error}). Copy or create it again.") from error


class InfoFile(FrameSource):
    ticks = 1.0  # of the timestamps, in a second
    all_apart = False  # no scene is named, and no frame closely follows another

    def __init__(self, path: Path, box_layout: str | None) -> None:
        self.path, self.box_layout, self.trust = path, box_layout, Trust.in_folder(path.parent)
        check_file_size(path, limits.INFO_BYTES)
        with naming(path):
            content = _unpickle(path)
            if not isinstance(content, dict) or not {"data_list", "infos"} & set(content):
                raise InputError(
                    "it has neither `data_list` nor `infos`. If it is KITTI's or Waymo's from mmdet3d 1.0, "
                    "run mmdet3d's update_infos_to_v2.py, or give KITTI's folder."
                )
            self.modern = "data_list" in content
            self.entries = list(content["data_list" if self.modern else "infos"])
            self.dataset, self.metainfo = "nuscenes", content["metainfo"] if self.modern else {}
            if self.modern and self.entries:
                self.dataset = info_entries.dataset_of(self.metainfo, self.entries[0])
                self.names = info_entries.class_names(self.metainfo, self.dataset)
                self.trust.refuse("trust_labels", self._shared_labels())
            self._check_box_layout()
            self._put_in_order()
            self.uncounted = never_counted(map(info_entries.point_counts, self.entries))

    def _shared_labels(self) -> Iterator[str]:
        names: dict[int, str] = {}
        for name, label in self.metainfo.get("categories", {}).items():
            if label != -1 and names.setdefault(label, name) != name:
                yield (
                    f"metainfo gives the label {label} to both {names[label]!r} and {name!r}, so those boxes "
                    f"would be read as {self.names[label]!r}. Give each class a label of its own."
                )

    def _check_box_layout(self) -> None:
        if self.modern:
            if self.box_layout is not None:
                raise InputError("its box layout is fixed. Leave box_layout out; it is for older files.")
        elif self.box_layout not in BOX_LAYOUTS and any(
            np.size(e["gt_boxes"]) > 1 for e in self.entries if "gt_boxes" in e
        ):
            options = "; ".join(f"{name!r} ({who})" for name, who in BOX_LAYOUTS.items())
            raise InputError(
                "three box layouts share this file's keys, and it does not say which it uses. "
                f"Set box_layout (--box-layout) to what wrote it: {options}."
            )

    def _put_in_order(self) -> None:
        """Scene by scene, for each may have a clock of its own. Without names, a gap starts a scene."""
        if self.dataset == "kitti":  # single pictures
            self.seconds = np.zeros(len(self))
            self.scenes = [f"frame-{index}" for index in range(len(self))]
            return
        named = [str(entry.get("scene_token", entry.get("context_name")) or "") for entry in self.entries]
        times = np.array(
            [
                numbers(e.get("timestamp"), f"the timestamp of entry {i}", ())
                for i, e in enumerate(self.entries)
            ]
        )
        self.ticks = ticks_per_second(times, named, 1 if self.modern and self.dataset != "waymo" else 1e6)
        seconds = times / self.ticks
        by_time = np.argsort(seconds, kind="stable")
        runs = np.cumsum(np.diff(seconds[by_time], prepend=seconds[by_time][:1]) > LONGEST_GAP)
        scenes: dict[str, list[int]] = {}
        for index, run in zip(by_time, runs):
            scenes.setdefault(named[index] or f"run-{run}", []).append(index)
        order = [index for indices in scenes.values() for index in indices]
        self.entries, self.seconds = [self.entries[index] for index in order], seconds[order]
        self.scenes = [scene for scene, indices in scenes.items() for _ in indices]
        self.all_apart = not any(named) and 1 < len(self) == len(scenes)

    def __len__(self) -> int:
        return len(self.entries)

    def exposure_seconds(self, index: int) -> dict[str, float]:
        views = self.entries[index]["images" if self.modern else "cams"]
        stamps = {name: view.get("timestamp") for name, view in views.items() if isinstance(view, dict)}
        return {n: float(t) / (unit_of_date(float(t)) or self.ticks) for n, t in stamps.items() if t}

    def warnings(self) -> Iterator[str]:
        if self.all_apart:
            yield (
                f"{self.path}: each frame comes {np.diff(self.seconds).min():,.6g} seconds or more after the "
                "one before, so none has history. If the timestamps are in milliseconds, convert them."
            )

    def _read(self, entry: dict) -> info_entries.Entry:
        if not self.modern:
            return info_entries.read_older(entry, self.box_layout)
        if self.dataset == "kitti":
            return info_entries.read_kitti(entry, self.names)
        if self.dataset == "waymo":
            from_1_4 = "context_name" in entry or str(self.metainfo.get("info_version")).startswith("mmdet3d")
            return info_entries.read_waymo(entry, self.names, camera_frame=not from_1_4)
        return info_entries.read_nuscenes(entry, self.names)

    def _record(self, index: int) -> FrameRecord:
        views, world, boxes, regions = self._read(self.entries[index])
        files, intrinsics, poses = zip(*views.values())
        paths = tuple(self._image(name, file) for name, file in zip(views, files))
        rig = CameraRig(list(views), intrinsics, poses, [stored_size(path) for path in paths])
        token = str(self.entries[index].get("token", index if self.dataset == "nuscenes" else paths[0].stem))
        seconds = float(self.seconds[index])
        return FrameRecord(
            token, self.scenes[index], seconds, paths, rig, world, boxes, ignored_regions=regions
        )

    def _image(self, camera: str, stored: str) -> Path:
        """Stored paths are bare names, or relative to a folder that the file's author worked in."""
        given, folder = Path(stored.replace("\\", "/")), self.path.parent
        subfolders = list(self._subfolders(camera))
        candidates = [
            folder / given,
            *(folder / subfolder / given.name for subfolder in [*subfolders, ""]),
            given,
        ]
        if self.dataset == "waymo" and len(given.parts) == 1:  # all five cameras' images have this name
            candidates = candidates[1:-2]
        for candidate in candidates:
            if candidate.is_file():
                return candidate
        raise InputError(f"the image {stored} of {camera} is missing. Put it in {folder / subfolders[0]}.")

    def _subfolders(self, camera: str) -> Iterator[str]:
        """Where mmdet3d keeps a camera's images, from the info file's folder."""
        if self.dataset == "nuscenes":
            version = str(self.metainfo.get("version"))
            if version.startswith("v1.01"):  # Lyft
                yield f"{version}/images"
            yield from (f"samples/{camera}", "images")
            return
        folder_name = _IMAGE_FOLDERS[self.dataset].get(camera, camera)
        if "_infos_test" in self.path.stem:  # KITTI's test images have the same names as its training images
            yield from (f"testing/{folder_name}", f"testing_3d_camera_only_detection/{folder_name}")
        else:
            yield f"training/{folder_name}"
        yield folder_name
