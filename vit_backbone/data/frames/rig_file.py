"""A user's own cameras, described in YAML or JSON. docs/data.md gives the format."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ... import limits
from ...errors import InputError
from ...files import read_json, read_text
from ...geometry.boxes import Boxes
from ...geometry.lens import Lens
from ...geometry.plausibility import check_plausible
from ...geometry.poses import numbers, quaternion_pose, rigid
from ...geometry.rig import CameraRig
from ..images import list_images, read_header
from .record import FrameRecord, FrameSource, naming
from .rig_yaml import parse_yaml

VERSION = 1


def _fields(value: Any, *known: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"expected a mapping with the keys {', '.join(known)}.")
    if unknown := sorted(set(value) - set(known)):
        raise InputError(f"unknown key {unknown[0]!r}. The keys here are {', '.join(known)}.")
    return value


def _pose(value: Any, name: str) -> np.ndarray:
    if not isinstance(value, dict):
        return rigid(value, name)
    orders = [key for key in ("quaternion_wxyz", "quaternion_xyzw") if key in value]
    if len(orders) != 1:
        raise InputError(
            f"{name} must say its quaternion's order: use the key quaternion_wxyz (nuScenes) or "
            "quaternion_xyzw (ROS, SciPy). Or give a 4x4 matrix."
        )
    quaternion = numbers(_fields(value, "translation", orders[0])[orders[0]], f"{name}.{orders[0]}", (4,))
    return quaternion_pose(np.roll(quaternion, int(orders[0].endswith("w"))), value["translation"], name)


def _intrinsics(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    k = _fields(value, "fx", "fy", "cx", "cy")
    return [[k["fx"], 0, k["cx"]], [0, k["fy"], k["cy"]], [0, 0, 1]]


def _box(value: Any) -> np.ndarray:
    box = _fields(value, "label", "centre", "length", "width", "height", "yaw", "velocity")
    shape = numbers([box[key] for key in ("length", "width", "height", "yaw")], "a box's size and yaw", (4,))
    if abs(shape[3]) > 2 * np.pi + 0.01:
        raise InputError(f"a box's yaw is {shape[3]:g}. Give radians.")
    velocity = numbers(box["velocity"], "velocity", (2,)) if "velocity" in box else [np.nan] * 2
    return np.concatenate([numbers(box["centre"], "a box's centre", (3,)), shape, velocity])


def _natural(path: Path) -> list[Any]:
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", path.stem)
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]


class RigFile(FrameSource):
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            content = read_json(path) if path.suffix.lower() == ".json" else self._yaml()
        except yaml.YAMLError as error:
            raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
        with naming(path):
            content = _fields(content, "version", "cameras", "frames", "trust_calibration")
            if float(content.get("version", VERSION)) != VERSION:
                raise InputError(
                    f"this release reads version {VERSION}, not {content['version']}. Upgrade it."
                )
            limits.check_limit(len(content["cameras"]), limits.CAMERAS, "cameras", "List fewer.")
            cameras = [self._camera(name, camera) for name, camera in content["cameras"].items()]
            if not cameras:
                raise InputError("cameras is empty. List at least one.")
            self.images, intrinsics, poses, sizes, lenses = zip(*cameras)
            self.rig = CameraRig(list(content["cameras"]), intrinsics, poses, sizes, lenses)
            if str(content.get("trust_calibration")).lower() not in ("true", "yes"):
                try:
                    check_plausible(self.rig)
                except InputError as error:
                    raise InputError(
                        f"{error} If it is right as it is, set trust_calibration: true."
                    ) from error
            self.frames = content.get("frames") or [{}] * len(self)
            counts = dict(zip([*self.rig.names, "frames"], map(len, [*self.images, self.frames])))
            if len(set(counts.values())) > 1:
                raise InputError(f"images are paired in name order, so these counts must be equal: {counts}.")

    def _yaml(self) -> Any:
        text = read_text(self.path, limits.YAML_BYTES)
        with naming(self.path):
            return parse_yaml(text)

    def _camera(self, name: str, value: Any) -> tuple:
        with naming(f"cameras.{name}"):
            camera = _fields(
                value, "images", "intrinsics", "ego_from_camera", "distortion", "width", "height"
            )
            source = self.path.parent / Path(str(camera["images"]).replace("\\", "/")).expanduser()
            images = sorted(list_images(source), key=_natural) if source.is_dir() else [source]
            if not images:
                raise InputError(f"{source} holds no images.")
            size = read_header(images[0], upright=False).size
            if "width" in camera or "height" in camera:
                size = tuple(numbers([camera["height"], camera["width"]], "height and width", (2,)))
            elif read_header(images[0]).turned:
                raise InputError(
                    f"{images[0]} has an EXIF rotation, so it is unclear which way up it was calibrated. "
                    "Calibrate on the pixels as stored, and confirm it by giving width and height."
                )
            lens = Lens()
            if "distortion" in camera:
                distortion = _fields(camera["distortion"], "model", "coefficients")
                lens = Lens(distortion["model"], distortion["coefficients"])
            pose = _pose(camera["ego_from_camera"], "ego_from_camera")
            return images, _intrinsics(camera["intrinsics"]), pose, size, lens

    def __len__(self) -> int:
        return len(self.images[0])

    def _record(self, index: int) -> FrameRecord:
        frame = _fields(self.frames[index], "seconds", "scene", "world_from_ego", "boxes")
        world = _pose(frame["world_from_ego"], "world_from_ego") if "world_from_ego" in frame else None
        items = frame.get("boxes") or []
        boxes = Boxes.of([_box(item) for item in items], [str(item["label"]) for item in items])
        seconds = float(frame.get("seconds", 0.5 * index))
        paths = tuple(images[index] for images in self.images)
        return FrameRecord(str(index), str(frame.get("scene", "")), seconds, paths, self.rig, world, boxes)
