"""A user's own cameras, described in YAML or JSON. docs/reference/data.md gives the format."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ... import limits
from ...errors import InputError
from ...geometry.plausibility import check_plausible
from ...geometry.poses import numbers
from ...geometry.rig import CameraRig
from ..images import BOXES_SUFFIX, is_drawing, list_images
from .clocks import UNITS, ticks_per_second
from .pairing import natural_order, out_of_step
from .record import FrameRecord, FrameSource, naming, no_such_split
from .rig_fields import (
    CALIBRATION_KEYS,
    Calibration,
    fields,
    listed,
    read_boxes,
    read_calibration,
    read_pose,
    read_regions,
    word,
)
from .rig_text import read_rig_text

VERSION = 2  # each version only adds keys to the one before
_FRAME_KEYS = ("seconds", "scene", "split", "world_from_ego", "cameras", "boxes", "ignored_boxes")
_DEFAULT_STEP = 0.5  # seconds between frames that give no time


def _recorded_images(folder: Path) -> list[Path]:
    """Without the pictures that our commands drew. To stay quick, only names with no number are opened."""
    paths = [path for path in list_images(folder) if not path.name.endswith(BOXES_SUFFIX)]
    return [path for path in paths if any(map(str.isdigit, path.stem)) or not is_drawing(path)]


class RigFile(FrameSource):
    def __init__(self, path: Path, split: str | None = None) -> None:
        self.path = path
        content = read_rig_text(path)
        with naming(path):
            version = content.get("version") if isinstance(content, dict) else None
            if version is not None and float(version) not in range(1, VERSION + 1):
                raise InputError(f"this release reads versions 1 to {VERSION}, not {version}. Upgrade it.")
            content = fields(content, "version", "cameras", "frames", "trust_calibration")
            self.trust_calibration = str(content.get("trust_calibration")).lower() in ("true", "yes")
            self._read_cameras(content["cameras"])
            entries = listed(content.get("frames"), "frames") or [{}] * len(next(iter(self.images.values())))
            counts = {name: len(images) for name, images in self.images.items()} | {"frames": len(entries)}
            if any(len(images) != len(entries) for images in self.images.values()):
                raise InputError(
                    f"images are paired in name order, so these counts must be equal: {counts}."
                    + "".join(f" {slip}" for _, slip in itertools.islice(self._slips(), 1))
                )
        self._read_frames(entries)
        self.splits = sorted({frame["split"] for frame in self.frames if "split" in frame})
        if split is not None and split not in self.splits:
            raise no_such_split(path, split, self.splits, f"Give its frames the key `split: {split}`.")
        self.chosen = [i for i, frame in enumerate(self.frames) if split in (None, frame.get("split"))]

    def _read_cameras(self, cameras: Any) -> None:
        if not isinstance(cameras, dict) or not cameras:
            raise InputError(
                "cameras must map the name of at least one camera to its images and calibration."
            )
        limits.check_limit(len(cameras), limits.CAMERAS, "cameras", "List fewer.")
        self.cameras: dict[str, dict[str, Any]] = {}
        self.images: dict[str, list[Path]] = {}
        self.calibrations: dict[str, Calibration] = {}  # of the cameras that leave nothing to the frames
        for name, value in cameras.items():
            with naming(f"cameras.{name}"):
                self.cameras[name] = camera = fields(value, "images", *CALIBRATION_KEYS, "ignored_regions")
                self.images[name] = self._list_images(camera["images"])
                if "intrinsics" in camera and "ego_from_camera" in camera:
                    self.calibrations[name] = read_calibration(camera, self.images[name][0])
        self.rig = self._checked_rig(self.calibrations) if len(self.calibrations) == len(cameras) else None

    def _list_images(self, value: Any) -> list[Path]:
        names = value if isinstance(value, list) else [value]
        images = [self.path.parent / Path(word(n, "an image").replace("\\", "/")).expanduser() for n in names]
        if not isinstance(value, list) and images[0].is_dir():
            images = sorted(_recorded_images(images[0]), key=natural_order)
        if not images:
            raise InputError(f"{value} holds no images.")
        return images

    def _checked_rig(self, calibrations: dict[str, Calibration]) -> CameraRig:
        intrinsics, poses, sizes, lenses = zip(*calibrations.values())
        rig = CameraRig(list(calibrations), intrinsics, poses, sizes, lenses)
        if not self.trust_calibration:
            try:
                check_plausible(rig)
            except InputError as error:
                raise InputError(f"{error} If it is right as it is, set trust_calibration: true.") from error
        return rig

    def _read_frames(self, entries: list[Any]) -> None:
        """Only what splits and times need. The rest of a frame is read when it is asked for."""
        self.frames = []
        for index, entry in enumerate(entries):
            with naming(f"{self.path}, frame {index}"):
                frame = fields({} if entry is None else entry, *_FRAME_KEYS)
                frame |= {key: word(frame[key], key) for key in ("scene", "split") if key in frame}
                if "seconds" in frame:
                    frame["seconds"] = float(numbers(frame["seconds"], "seconds", ()))
                self.frames.append(frame)
        timed = [frame for frame in self.frames if "seconds" in frame]
        self.ticks = ticks_per_second([f["seconds"] for f in timed], [f.get("scene", "") for f in timed], 1)

    def __len__(self) -> int:
        return len(self.chosen)

    def place(self, index: int) -> str:
        return f"{self.path}, frame {self.chosen[index]}"

    def _record(self, index: int) -> FrameRecord:
        number = self.chosen[index]
        frame = self.frames[number]
        rig, regions = self._frame_cameras(number)
        return FrameRecord(
            token=str(number),
            scene=frame.get("scene", ""),
            seconds=frame["seconds"] / self.ticks if "seconds" in frame else _DEFAULT_STEP * number,
            paths=tuple(images[number] for images in self.images.values()),
            rig=rig,
            world_from_ego=(
                read_pose(frame["world_from_ego"], "world_from_ego") if "world_from_ego" in frame else None
            ),
            annotations=read_boxes(frame.get("boxes"), "boxes"),
            ignored_boxes=read_boxes(frame.get("ignored_boxes"), "ignored_boxes", "ignored"),
            ignored_regions=regions,
        )

    def _frame_cameras(self, number: int) -> tuple[CameraRig, tuple[np.ndarray, ...]]:
        """A frame's calibration keys replace its camera's, and its ignored regions are added."""
        with naming("cameras"):
            changes = fields(self.frames[number].get("cameras", {}), *self.cameras)
        calibrations, regions, changed = {}, [], False
        for name, camera in self.cameras.items():
            with naming(f"cameras.{name}"):
                overrides = fields(changes.get(name, {}), *CALIBRATION_KEYS, "ignored_regions")
                regions.append(
                    np.vstack([read_regions(part.get("ignored_regions")) for part in (camera, overrides)])
                )
                if name in self.calibrations and not set(overrides) & set(CALIBRATION_KEYS):
                    calibrations[name] = self.calibrations[name]
                else:  # only new intrinsics can go with an image of another size
                    image = self.images[name][number if "intrinsics" in overrides else 0]
                    calibrations[name], changed = read_calibration(camera | overrides, image), True
        return self._checked_rig(calibrations) if changed or self.rig is None else self.rig, tuple(regions)

    def warnings(self) -> Iterator[str]:
        for places, slip in self._slips():
            yield (
                f"{self.path}, frame {places[0]}: the cameras are out of step in {len(places):,} of "
                f"{len(self.frames):,} frames. {slip}"
            )
        for name, images in self._folders().items():
            if twins := [(a, b) for a, b in itertools.pairwise(images) if a.stem == b.stem]:
                yield (
                    f"{self.path}, cameras.{name}: {twins[0][0].name} and {twins[0][1].name} count as two "
                    "frames. Keep one copy of each image in the folder."
                )
        for first, second in itertools.combinations(self.splits, 2):
            if first.strip().casefold() == second.strip().casefold():
                number = [frame.get("split") for frame in self.frames].index(first)
                yield f"{self.path}, frame {number}: {first!r} and {second!r} are two splits. Use one name."
        if self.ticks != 1:
            number = next(index for index, frame in enumerate(self.frames) if "seconds" in frame)
            yield (
                f"{self.path}, frame {number}: the values of `seconds` look like {UNITS[self.ticks]}, and "
                f"are read as such. Divide them by {self.ticks:,.0f}."
            )
        for key, effect in (("seconds", "so its time is a guess"), ("split", "so no split uses it")):
            lacking = [index for index, frame in enumerate(self.frames) if key not in frame]
            if 0 < len(lacking) < len(self.frames):
                yield (
                    f"{self.path}, frame {lacking[0]}: it has no `{key}`, {effect}. Give the key for every "
                    f"frame; it is missing in {len(lacking):,} of {len(self.frames):,}."
                )

    def _folders(self) -> dict[str, list[Path]]:
        """A list of images is paired as its author meant, so only folders are in doubt."""
        return {
            n: image_paths
            for n, image_paths in self.images.items()
            if not isinstance(self.cameras[n]["images"], list)
        }

    def _slips(self) -> Iterator[tuple[list[int], str]]:
        """For each camera that is out of step with the first: in which frames, and the first wrong pair."""
        folders = list(self._folders().items())
        for name, other in folders[1:]:
            first_name, first = folders[0]
            if places := out_of_step(first, other):
                yield (
                    places,
                    f"{first[places[0]].name} of {first_name} is paired with {other[places[0]].name} of "
                    f"{name}. Remove the images that only some cameras have, or give each camera's "
                    "`images` as a list.",
                )
