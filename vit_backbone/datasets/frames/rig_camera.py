"""One camera of a rig file: its pictures, their times, and its calibration."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ... import limits
from ...errors import InputError
from ...files import read_text
from ...geometry.lens import Lens
from ...geometry.poses import numbers
from ..images import BOXES_SUFFIX, is_drawing, list_images, read_header
from .calibration_files import FileCamera, read_calibration_file
from .clocks import ticks_per_second, unit_of_date
from .pairing import in_name_order, times_in_names
from .record import stored_size
from .rig_fields import fields, read_path, read_pose, word
from .video import VIDEO_SUFFIXES, Video, open_video

CALIBRATION_KEYS = ("intrinsics", "ego_from_camera", "distortion", "width", "height")
_PICTURE_KEYS = ("images", "video", "calibrated_on", "start", "times")
_KEYS = (*_PICTURE_KEYS, "calibration", "calibration_camera", "ignored_regions")


class Calibration(NamedTuple):
    """In the order of CameraRig's arguments."""

    intrinsics: Any
    ego_from_camera: np.ndarray
    size: tuple[int, int]
    lens: Lens


class RigCamera:
    def __init__(self, name: str, value: Any, folder: Path) -> None:
        self.keys = keys = fields(value, *_KEYS, *CALIBRATION_KEYS)
        if ("images" in keys) == ("video" in keys):
            raise InputError("give either `images` or `video`.")
        self.is_listed = isinstance(keys.get("images"), list)
        self.times: np.ndarray | None = None  # seconds on the rig's clock, if pictures pair by time
        self.video = _open_video(keys, folder) if "video" in keys else None
        if self.video:
            self.times = self.video.times
            self.paths = [read_path(keys["video"], "video", folder)] * len(self.times)
        elif "calibrated_on" in keys:
            raise InputError("`calibrated_on` is for a `video`. Images are calibrated as they are stored.")
        else:
            self.paths = _image_paths(keys["images"], folder)
        if keys.get("times") == "names" and not self.video:
            self.times = times_in_names(self.paths)
        elif "times" in keys:
            self.times = _read_times(read_path(keys["times"], "times", folder), len(self.paths))
        if "start" in keys:
            if self.times is None:
                raise InputError("`start` needs a `video`, or `times` for the images.")
            self.times = self.times - self.times[0] + _read_start(keys["start"])
        self.file = read_path(keys["calibration"], "calibration", folder) if "calibration" in keys else None
        chosen = word(keys.get("calibration_camera", ""), "calibration_camera")
        self.from_file = read_calibration_file(self.file, chosen, name) if self.file else FileCamera({})

    def take_pose_from(self, other: "RigCamera") -> None:
        """Cameras of one Kalibr chain need only one pose between them."""
        own, theirs = self.from_file.camera_from_first, other.from_file.camera_from_first
        if self.file == other.file and own is not None and theirs is not None:
            ego_from_other = read_pose(other.keys["ego_from_camera"], "ego_from_camera")
            self.keys.setdefault("ego_from_camera", ego_from_other @ theirs @ np.linalg.inv(own))

    @property
    def is_calibrated(self) -> bool:
        """Without any keys from the frames."""
        return {"intrinsics", "ego_from_camera"} <= {*self.keys, *self.from_file.keys}

    def calibration(self, changes: dict[str, Any], picture: int) -> Calibration:
        """With a frame's `changes`. Without a width and height, it is taken to fit this picture."""
        own, path = self.keys | changes, self.paths[picture]
        keys = self.from_file.keys | own
        intrinsics, lens = keys["intrinsics"], Lens()
        if isinstance(intrinsics, dict):
            k = fields(intrinsics, "fx", "fy", "cx", "cy")
            intrinsics = [[k["fx"], 0, k["cx"]], [0, k["fy"], k["cy"]], [0, 0, 1]]
        size = self.video.size if self.video else stored_size(path)
        if not self.video and "width" not in own and read_header(path).turned:
            raise InputError(
                f"{path} has an EXIF rotation, so it is unclear which way up it was calibrated. Calibrate on "
                "the pixels as stored, and confirm it by giving width and height in the rig file."
            )
        if "width" in keys or "height" in keys:
            height, width = numbers([keys["height"], keys["width"]], "height and width", (2,))
            size = (int(height), int(width))
        if "distortion" in keys:
            given = fields(keys["distortion"], "model", "coefficients")
            distortion = self.from_file.keys.get("distortion", {}) | given
            if "model" not in distortion:
                raise InputError(
                    "nothing says which lens the distortion coefficients are of. Add `distortion: {model: "
                    "opencv}`, or `fisheye` if they come from cv2.fisheye."
                )
            pinhole = given == {"model": "pinhole"}
            lens = Lens() if pinhole else Lens(distortion["model"], distortion["coefficients"])
        return Calibration(intrinsics, read_pose(keys["ego_from_camera"], "ego_from_camera"), size, lens)


def _open_video(keys: dict[str, Any], folder: Path) -> Video:
    if (calibrated_on := keys.get("calibrated_on")) not in (None, "shown", "stored"):
        raise InputError(f"`calibrated_on` must be `shown` or `stored`, not {calibrated_on!r:.40}.")
    video = open_video(read_path(keys["video"], "video", folder), calibrated_on == "shown")
    if video.turn and calibrated_on is None:
        raise InputError(
            f"{video.path} is marked to be turned by {video.turn} degrees, so it is unclear which way up it "
            "was calibrated. Add `calibrated_on: shown` for its pictures as players and cv2.VideoCapture "
            "show them, or `calibrated_on: stored` for the sensor's own pixels."
        )
    return video


def _read_start(value: Any) -> float:
    """In seconds. A Unix time may be in any unit."""
    try:
        start = float(numbers(value, "start", ()))
    except InputError as error:
        raise InputError(f"`start` is {value!r:.40}. Give seconds, such as 1.4, or a Unix time.") from error
    return start / (unit_of_date(start) or 1)


def _image_paths(value: Any, folder: Path) -> list[Path]:
    paths = [read_path(name, "an image", folder) for name in (value if isinstance(value, list) else [value])]
    if not isinstance(value, list) and paths[0].is_dir():
        # Without the pictures that our commands drew. To stay quick, only names with no number are opened.
        found = [path for path in list_images(paths[0]) if not path.name.endswith(BOXES_SUFFIX)]
        paths = in_name_order([p for p in found if any(map(str.isdigit, p.stem)) or not is_drawing(p)])
    if not paths:
        raise InputError(f"{value} holds no images.")
    if paths[0].suffix.lower() in VIDEO_SUFFIXES:
        raise InputError(f"{paths[0].name} is a video. Give it as `video`, not as `images`.")
    return paths


def _read_times(path: Path, count: int) -> np.ndarray:
    """A number on each line, in any unit that `ticks_per_second` knows."""
    times: list[float] = []
    for number, line in enumerate(read_text(path, limits.LABEL_BYTES).splitlines(), 1):
        is_header = number == 1 and line[:1].isalpha()
        if (text := line.partition("#")[0].strip()) and not is_header:
            try:
                times.append(float(text))
            except ValueError as error:
                raise InputError(
                    f"{path}, line {number} is {text[:40]!r}. Give only a time on each line, such as 12.5."
                ) from error
            if len(times) > 1 and times[-1] <= times[-2]:
                raise InputError(f"{path}, line {number}: {text[:40]} must be later than the time before it.")
    if len(times) != count:
        raise InputError(f"{path} must have {count:,} times, one for each picture. It has {len(times):,}.")
    return np.array(times) / ticks_per_second(np.array(times), [""] * count, 1)
