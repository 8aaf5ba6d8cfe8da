"""A user's own cameras, described in YAML or JSON. docs/reference/data.md gives the format."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ... import limits
from ...errors import InputError
from ...geometry.poses import numbers
from ...geometry.rig import CameraRig
from .clocks import ticks_per_second
from .documents import read_document
from .motion import Moment, check_motion
from .pairing import usual_step
from .record import FrameRecord, FrameSource, naming, no_such_split
from .rig_camera import CALIBRATION_KEYS, Calibration, RigCamera
from .rig_fields import fields, listed, read_boxes, read_pose, read_regions, word
from .rig_pairing import pair_by_name, pair_by_time
from .trust import TRUST_KEYS, Trust
from .video import VideoRecord

VERSION = 3  # each version only adds keys to the one before
_FRAME_KEYS = ("seconds", "scene", "split", "world_from_ego", "cameras", "boxes", "ignored_boxes")


class RigFile(FrameSource):
    def __init__(self, path: Path, split: str | None = None) -> None:
        self.path = path
        content = read_document(path)
        with naming(path):
            version = content.get("version") if isinstance(content, dict) else None
            if version is not None and float(version) not in range(1, VERSION + 1):
                raise InputError(f"this release reads versions 1 to {VERSION}, not {version}. Upgrade it.")
            content = fields(content, "version", "cameras", "frames", "rate", *TRUST_KEYS)
            self.trust = Trust.of(content, path)
            self._read_cameras(content["cameras"])
            entries = listed(content.get("frames"), "frames")
        self._read_frames(entries)
        with naming(path):
            self._pair(content.get("rate"))
        moments = [
            Moment(f"{path}, frame {i}", f.get("scene", ""), f.get("seconds"), f.get("world_from_ego"))
            for i, f in enumerate(self.frames)
        ]
        check_motion(moments, self.trust)
        self.splits = sorted({frame["split"] for frame in self.frames if "split" in frame})
        if split is not None and split not in self.splits:
            raise no_such_split(path, split, self.splits, f"Give its frames the key `split: {split}`.")
        self.chosen = [i for i, frame in enumerate(self.frames) if split in (None, frame.get("split"))]

    def _read_cameras(self, cameras: Any) -> None:
        if not isinstance(cameras, dict) or not cameras or None in cameras:
            raise InputError("cameras must map the name of each camera to its images and calibration.")
        limits.check_limit(len(cameras), limits.CAMERAS, "cameras", "List fewer.")
        self.cameras: dict[str, RigCamera] = {}
        self.calibrations: dict[str, Calibration] = {}  # of the cameras that leave nothing to the frames
        for name, value in cameras.items():
            with naming(f"cameras.{name}"):
                self.cameras[name] = RigCamera(name, value, self.path.parent)
        posed = {name: camera for name, camera in self.cameras.items() if "ego_from_camera" in camera.keys}
        for name, camera in (posed | self.cameras).items():
            with naming(f"cameras.{name}"):
                for other in posed.values():
                    camera.take_pose_from(other)
                if camera.is_calibrated:
                    self.calibrations[name] = camera.calibration({}, 0)
        self.rig = self._rig(self.calibrations) if len(self.calibrations) == len(cameras) else None

    def _rig(self, calibrations: dict[str, Calibration]) -> CameraRig:
        intrinsics, poses, sizes, lenses = zip(*(calibrations[name] for name in self.cameras))
        self.check_rig(rig := CameraRig(list(self.cameras), intrinsics, poses, sizes, lenses))
        return rig

    def _read_frames(self, entries: list[Any]) -> None:
        """Only what splits, pairing and motion need. The rest of a frame is read when it is asked for."""
        self.frames = []
        for index, entry in enumerate(entries):
            with naming(f"{self.path}, frame {index}"):
                frame = fields({} if entry is None else entry, *_FRAME_KEYS)
                frame |= {key: word(frame[key], key) for key in ("scene", "split") if key in frame}
                if "seconds" in frame:
                    frame["seconds"] = float(numbers(frame["seconds"], "seconds", ()))
                if "world_from_ego" in frame:
                    frame["world_from_ego"] = read_pose(frame["world_from_ego"], "world_from_ego")
                self.frames.append(frame)
        timed = [frame for frame in self.frames if "seconds" in frame]
        ticks = ticks_per_second([f["seconds"] for f in timed], [f.get("scene", "") for f in timed], 1)
        for frame in timed:
            frame["seconds"] /= ticks

    def _pair(self, given_rate: Any) -> None:
        by_time = any(camera.times is not None for camera in self.cameras.values())
        moments = [frame["seconds"] for frame in self.frames if "seconds" in frame]
        rate = None if given_rate is None else float(numbers(given_rate, "rate", ()))
        if rate is not None and (rate <= 0 or moments or not by_time):
            raise InputError("`rate` must be positive, and is for videos or `times` without `seconds`.")
        if by_time and 0 < len(moments) < len(self.frames):
            raise InputError("the cameras pair by time, so give `seconds` for every frame or for none.")
        if by_time:
            self.pairs = pair_by_time(self.cameras, np.array(moments) if moments else None, rate)
        else:
            self.pairs = pair_by_name(self.cameras, self.trust)
        count = len(self.pairs.pictures)
        self.frames = self.frames or [{} for _ in range(count)]
        if len(self.frames) != count:
            raise InputError(f"the cameras give {count:,} frames, and `frames` lists {len(self.frames):,}.")
        for frame, seconds in zip(self.frames, () if self.pairs.seconds is None else self.pairs.seconds):
            frame["seconds"] = float(seconds)

    def __len__(self) -> int:
        return len(self.chosen)

    def place(self, index: int) -> str:
        return f"{self.path}, frame {self.chosen[index]}"

    def _record(self, index: int) -> FrameRecord:
        number = self.chosen[index]
        frame, pictures = self.frames[number], self.pairs.pictures[number].tolist()
        rig, regions = self._frame_cameras(frame, pictures)
        cameras = list(zip(self.cameras.values(), pictures))
        as_shown = tuple(bool(camera.video and camera.video.as_shown) for camera, _ in cameras)
        names = (f"{picture}{'s' * shown}" for picture, shown in zip(pictures, as_shown))
        record = FrameRecord(
            token=str(number) if self.pairs.seconds is None else "-".join(names),
            scene=frame.get("scene", ""),
            seconds=frame.get("seconds"),
            paths=tuple(camera.paths[picture] for camera, picture in cameras),
            rig=rig,
            world_from_ego=frame["world_from_ego"].copy() if "world_from_ego" in frame else None,
            annotations=read_boxes(frame.get("boxes"), "boxes"),
            ignored_boxes=read_boxes(frame.get("ignored_boxes"), "ignored_boxes", "ignored"),
            ignored_regions=regions,
        )
        in_videos = tuple(picture if camera.video else None for camera, picture in cameras)
        if set(in_videos) == {None}:
            return record
        return VideoRecord(**vars(record), pictures=in_videos, as_shown=as_shown)

    def _frame_cameras(self, frame: dict, pictures: list[int]) -> tuple[CameraRig, tuple[np.ndarray, ...]]:
        """A frame's calibration keys replace its camera's, and its ignored regions are added."""
        with naming("cameras"):
            changes = fields(frame.get("cameras", {}), *self.cameras)
        calibrations, regions, changed = dict(self.calibrations), [], False
        for (name, camera), picture in zip(self.cameras.items(), pictures):
            with naming(f"cameras.{name}"):
                own = fields(changes.get(name, {}), *CALIBRATION_KEYS, "ignored_regions")
                given = (keys.get("ignored_regions") for keys in (camera.keys, own))
                regions.append(np.vstack(list(map(read_regions, given))))
                if name not in calibrations or set(own) & set(CALIBRATION_KEYS):
                    # Only new intrinsics can go with an image of another size.
                    calibrations[name] = camera.calibration(own, picture if "intrinsics" in own else 0)
                    changed = True
        return self._rig(calibrations) if changed or self.rig is None else self.rig, tuple(regions)

    def split_faults(self) -> Iterator[str]:
        for first, second in itertools.combinations(self.splits, 2):
            if first.strip().casefold() == second.strip().casefold():
                number = [frame.get("split") for frame in self.frames].index(first)
                yield f"{self.path}, frame {number}: {first!r} and {second!r} are two splits. Use one name."
        yield from self._lacking("split", "so no split uses it. Give one, such as `split: unused`")

    def warnings(self) -> Iterator[str]:
        yield from self._lacking("boxes", "so it counts as empty. Write `boxes: []` if it is")
        for video in filter(None, (camera.video for camera in self.cameras.values())):
            if video.missing_seconds > 1 + usual_step(video.times):  # its sound may be a little longer
                yield (
                    f"{video.path} ends {video.missing_seconds:.1f} s earlier than its header says. If it "
                    "was cut off in copying, copy it again."
                )
        if left_out := self.pairs.left_out:
            yield (
                f"{self.path}: at {len(left_out):,} moments, the first at {left_out[0]:.3f} s, only some "
                "cameras took a picture. They are left out."
            )

    def _lacking(self, key: str, effect: str) -> Iterator[str]:
        lacking = [index for index, frame in enumerate(self.frames) if key not in frame]
        if 0 < len(lacking) < len(self.frames):
            yield (
                f"{self.path}, frame {lacking[0]}: it has no `{key}`, {effect}. The key is missing in "
                f"{len(lacking):,} of {len(self.frames):,} frames."
            )
