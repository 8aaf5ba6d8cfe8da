"""Info files: mmdet3d 1.x's (`data_list`), and the older kind that BEVFormer uses (`infos`)."""

import pickle
from pathlib import Path

import numpy as np

from ... import limits
from ...errors import InputError
from ...files import check_file_size
from ...geometry.boxes import Boxes
from ...geometry.plausibility import check_plausible
from ...geometry.poses import pose, quaternion_pose, rigid
from ...geometry.rig import CameraRig
from ...pickles import SafeUnpickler
from ..images import read_header
from .record import FrameRecord, FrameSource, naming

BOX_LAYOUTS = {
    "bevformer": "mmdet3d up to 0.18, BEVFormer, VAD, UniAD 1.0: w, l, h and -yaw - pi/2",
    "mmdet3d-1.0": "mmdet3d 1.0 release candidates, StreamPETR: l, w, h and yaw",
    "uniad-2025": "UniAD from 2025: w, l, h and yaw",
}
_SCENE_GAP = 2.0  # seconds; files without scene tokens are cut into scenes at longer gaps


class InfoFile(FrameSource):
    def __init__(self, path: Path, box_layout: str | None) -> None:
        self.path, self.box_layout = path, box_layout
        check_file_size(path, limits.INFO_BYTES)
        with naming(path):
            try:
                with path.open("rb") as file:
                    content = SafeUnpickler(file).load()
            except InputError as error:
                raise InputError(f"{error}. Info files may hold only plain and numpy data.") from error
            except (pickle.UnpicklingError, EOFError, OSError, MemoryError) as error:
                raise InputError(
                    f"it is cut off or not a pickle ({error}). Copy or create it again."
                ) from error
            self.modern = "data_list" in content
            entries = content["data_list" if self.modern else "infos"]
            self.entries = sorted(entries, key=lambda entry: float(entry["timestamp"]))
            self.seconds = np.array([e["timestamp"] for e in self.entries], float) / (
                1 if self.modern else 1e6
            )
            self.runs = np.cumsum(np.diff(self.seconds, prepend=self.seconds[:1]) > _SCENE_GAP)
            self._check_version(content)

    def _check_version(self, content: dict) -> None:
        if self.modern:
            if self.box_layout is not None:
                raise InputError("its box layout is fixed. Leave box_layout out; it is for older files.")
            self.names = {label: name for name, label in content["metainfo"]["categories"].items()}
        elif self.box_layout not in BOX_LAYOUTS and any(len(e.get("gt_boxes", ())) for e in self.entries):
            options = "; ".join(f"{name!r} ({who})" for name, who in BOX_LAYOUTS.items())
            raise InputError(
                "three box layouts share this file's keys, and it does not say which it uses. "
                f"Set box_layout (--box-layout) to what wrote it: {options}."
            )

    def __len__(self) -> int:
        return len(self.entries)

    def _record(self, index: int) -> FrameRecord:
        entry = self.entries[index]
        cameras, ego_from_lidar, world, boxes = self._modern(entry) if self.modern else self._older(entry)
        files, intrinsics, lidar_from_camera = zip(*cameras.values())
        paths = tuple(self._image(name, file) for name, file in zip(cameras, files))
        # Only the route through the lidar includes the car's motion between the sensors' timestamps.
        poses = ego_from_lidar @ np.array(lidar_from_camera)
        rig = CameraRig(list(cameras), intrinsics, poses, [read_header(p, upright=False).size for p in paths])
        check_plausible(rig)
        scene = str(entry.get("scene_token", f"run-{self.runs[index]}"))
        token = str(entry.get("token", index))
        return FrameRecord(
            token, scene, float(self.seconds[index]), paths, rig, world, boxes.moved(ego_from_lidar)
        )

    def _modern(self, entry: dict) -> tuple[dict, np.ndarray, np.ndarray, Boxes]:
        cameras = {
            name: (
                view["img_path"],
                view["cam2img"],
                np.linalg.inv(rigid(view["lidar2cam"], f"{name}.lidar2cam")),
            )
            for name, view in entry["images"].items()
            if view.get("img_path")
        }
        items = entry.get("instances", [])
        boxes = Boxes.of(
            [[*item["bbox_3d"][:7], *item.get("velocity", (np.nan, np.nan))[:2]] for item in items],
            [
                "ignored" if item["bbox_label_3d"] == -1 else self.names[item["bbox_label_3d"]]
                for item in items
            ],
            points=[item.get("num_lidar_pts", -1) + item.get("num_radar_pts", 0) for item in items],
        )
        ego_from_lidar = rigid(entry["lidar_points"]["lidar2ego"], "lidar2ego")
        return cameras, ego_from_lidar, rigid(entry["ego2global"], "ego2global"), boxes

    def _older(self, entry: dict) -> tuple[dict, np.ndarray, np.ndarray, Boxes]:
        cameras = {}
        for name, view in entry["cams"].items():
            matrix = pose(view["sensor2lidar_rotation"], view["sensor2lidar_translation"])
            cameras[name] = (view["data_path"], view["cam_intrinsic"], rigid(matrix, f"{name}.sensor2lidar"))
        ego_from_lidar, world = (
            quaternion_pose(entry[f"{key}_rotation"], entry[f"{key}_translation"], key)
            for key in ("lidar2ego", "ego2global")
        )
        names = entry.get("gt_names", [])
        if not len(names):
            return cameras, ego_from_lidar, world, Boxes.of()
        values = np.array(entry["gt_boxes"], float)[:, :7]
        if self.box_layout != "mmdet3d-1.0":
            values[:, [3, 4]] = values[:, [4, 3]]
        if self.box_layout == "bevformer":
            values[:, 6] = -values[:, 6] - np.pi / 2
        cars = values[np.asarray(names) == "car"]
        if len(cars) > 2 and np.median(cars[:, 3] / cars[:, 4]) < 0.8:
            raise InputError(
                f"with box_layout={self.box_layout!r} the cars are wider than long. Try another."
            )
        velocity = np.asarray(entry.get("gt_velocity", np.full((len(names), 2), np.nan)))[:, :2]
        points = np.asarray(entry.get("num_lidar_pts", -1)) + entry.get("num_radar_pts", 0)
        return cameras, ego_from_lidar, world, Boxes.of(np.hstack([values, velocity]), names, points=points)

    def _image(self, camera: str, stored: str) -> Path:
        """Stored paths are bare names, or relative to a folder that the file's author worked in."""
        given, folder = Path(stored.replace("\\", "/")), self.path.parent
        for candidate in (
            folder / given,
            folder / "samples" / camera / given.name,
            folder / given.name,
            given,
        ):
            if candidate.is_file():
                return candidate
        raise InputError(
            f"the image {stored} is neither beside the file nor in samples/{camera}/ next to it."
        )
