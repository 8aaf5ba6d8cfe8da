"""A camera's pictures in a video file, decoded by OpenCV."""

import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ... import limits
from ...errors import NO_LIBGL, InputError
from .pairing import usual_step
from .record import FrameRecord

# The containers that store when each picture was taken. A bare stream, such as .h264, does not.
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".ts", ".mts", ".mpg", ".mpeg")
_LEAD = 16  # pictures by which a seek aims early, for OpenCV's seeks assume an even rate
_SKIP = 64  # pictures that are decoded rather than sought past
_ROUNDING = 1e-4  # seconds
_LONGEST_HOLE = 10_000  # unreadable pictures that are tried before a video counts as ended


def opencv() -> Any:
    try:
        import cv2  # slow to import
    except ImportError as error:
        raise InputError(NO_LIBGL) from error
    return cv2


def _open(path: Path, *options: int, as_shown: bool = False) -> Any:
    cv2 = opencv()
    capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, options)
    if not capture.isOpened():
        raise InputError(f"Cannot read the video {path}. It may be cut off: copy it again.")
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, int(as_shown))
    return capture


def _stamps(capture: Any) -> Iterator[float]:
    """The seconds of each picture from here on."""
    while capture.grab():
        yield capture.get(opencv().CAP_PROP_POS_MSEC) / 1000


def _all_stamps(path: Path, *options: int) -> np.ndarray:
    """OpenCV fails alike at a video's end and at a damaged spot, but goes on after the latter."""
    capture = _open(path, *options)
    stamps = np.array(list(tqdm(_stamps(capture), f"Timing {path.name}", delay=2)))
    if any(capture.grab() for _ in range(_LONGEST_HOLE)):
        raise _damaged(path, stamps.max(initial=0))
    return stamps


def _damaged(path: Path, seconds: float) -> InputError:
    return InputError(
        f"{path} is damaged at {seconds:.2f} s. Copy it again, or keep what can be read with "
        "`ffmpeg -i IN -fps_mode passthrough OUT.mp4`."
    )


def _picture_times(path: Path, packets: np.ndarray) -> np.ndarray:
    """Seconds from the first picture. The packets' stamps give them, if the last picture agrees."""
    pictures, times = _open(path), np.unique(packets)
    if (first := next(_stamps(pictures), None)) is None:
        raise InputError(f"Cannot decode the video {path}. Copy it again, or convert it to H.264 in MP4.")
    # Packets are stored a few places from where they are shown, at most.
    if len(times) and np.abs(packets.argsort(kind="stable") - np.arange(len(packets))).max() <= _LEAD:
        pictures.set(opencv().CAP_PROP_POS_MSEC, 1000 * times[-min(_LEAD, len(times))])
        if abs(max(_stamps(pictures), default=-1) - first - np.ptp(times)) < _ROUNDING:
            return times - times[0]
    # As in a file that was trimmed without encoding it again, which keeps packets that are never shown.
    stamps = _all_stamps(path)
    stamped = np.append(first, np.trim_zeros(stamps[1:], "b")) - first  # an AVI's last pictures may have none
    for index in np.flatnonzero(np.diff(stamped) < 0)[:1]:
        raise InputError(
            f"The clock of {path} goes back at {stamped[index]:.2f} s, as when recordings are joined. "
            "Give one of them, or join them with ffmpeg's concat."
        )
    step = usual_step(stamped) if len(stamped) > 1 else 1 / pictures.get(opencv().CAP_PROP_FPS)
    return np.unique([*stamped, *(stamped[-1] + step * np.arange(1, len(stamps) - len(stamped) + 1))])


class Video:
    """Use `open_video`. Reading in order decodes each picture once."""

    def __init__(self, path: Path, as_shown: bool) -> None:
        self.path, self.as_shown, cv2, capture = path, as_shown, opencv(), _open(path)
        self.turn = round(capture.get(cv2.CAP_PROP_ORIENTATION_META)) % 360  # degrees, as players show it
        height, width = (
            int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)),
            int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)),
        )
        limits.check_limit(height * width, limits.PIXELS, f"Pixels in {path}", "Scale it down.")
        self.size = (width, height) if as_shown and self.turn in (90, 270) else (height, width)
        packets = _all_stamps(path, cv2.CAP_PROP_FORMAT, -1)  # which decodes nothing
        self.times = _picture_times(path, packets)
        stated = capture.get(cv2.CAP_PROP_FRAME_COUNT) / (capture.get(cv2.CAP_PROP_FPS) or np.inf)
        self.missing_seconds = stated - np.ptp([*packets, self.times[-1]])  # by its header

    def read(self, index: int) -> np.ndarray:
        """RGB uint8 [H, W, 3]."""
        return _decoders(os.getpid())(self).read(index)


def open_video(path: Path, as_shown: bool = False) -> Video:
    """With `as_shown`, its pictures are turned as its rotation mark says."""
    if not path.is_file():
        raise InputError(f"The video {path} does not exist. Give its path from the rig file's folder.")
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        raise InputError(f"{path} is no video file. Give one that ends in {', '.join(VIDEO_SUFFIXES)}.")
    return _video(path.absolute(), as_shown, path.stat().st_size, path.stat().st_mtime_ns)


@lru_cache(maxsize=1024)
def _video(path: Path, as_shown: bool, *_version: int) -> Video:
    return Video(path, as_shown)


@cache
def _decoders(_process: int) -> Callable[[Video], "_Decoder"]:
    """Each process has its own. A forked one can neither use nor close a decoder that it inherits."""
    return lru_cache(maxsize=limits.CAMERAS)(_Decoder)


class _Decoder:
    def __init__(self, video: Video) -> None:
        self.path, self.as_shown, self.times = video.path, video.as_shown, video.times
        self._lock = threading.Lock()
        self._rewind()

    def _rewind(self) -> None:
        self._capture = _open(self.path, as_shown=self.as_shown)
        self._at = 0  # the picture that was grabbed last
        self._first_stamp = next(_stamps(self._capture))

    def _grabbed(self) -> int | None:
        """Which picture the last one is, by its timestamp."""
        seconds = self._capture.get(opencv().CAP_PROP_POS_MSEC) / 1000 - self._first_stamp
        index = int(np.searchsorted(self.times, seconds - _ROUNDING))
        return index if 0 < index < len(self.times) and self.times[index] < seconds + _ROUNDING else None

    def _seek(self, index: int) -> None:
        """To a picture at or shortly before `index`."""
        lead = _LEAD
        while lead < index:
            self._capture.set(opencv().CAP_PROP_POS_MSEC, 1000 * self.times[index - lead])
            if self._capture.grab() and (found := self._grabbed()) is not None and found <= index:
                self._at = found
                return
            lead *= 4
        self._rewind()

    def _advance(self, index: int) -> bool:
        while self._at < index and self._capture.grab():
            self._at = self._grabbed() or self._at + 1
        return self._at == index

    def read(self, index: int) -> np.ndarray:
        with self._lock:
            if not 0 <= index - self._at <= _SKIP:
                self._seek(index)
            if not self._advance(index):  # after a seek, OpenCV 4 ends a video of uneven rate early
                self._rewind()
            if not self._advance(index) or (bgr := self._capture.retrieve()[1]) is None:
                raise _damaged(self.path, self.times[index])
            return np.ascontiguousarray(bgr[..., ::-1])


@dataclass(frozen=True, kw_only=True)
class VideoRecord(FrameRecord):
    """A frame in which some of `paths` are videos."""

    pictures: tuple[int | None, ...]  # each camera's place in its video, or None for an image file
    as_shown: tuple[bool, ...]  # whether each camera's rotation mark is applied

    def _video(self, camera: int) -> Video:
        return open_video(self.paths[camera], self.as_shown[camera])

    def _pixels(self, camera: int) -> np.ndarray:
        picture = self.pictures[camera]
        return super()._pixels(camera) if picture is None else self._video(camera).read(picture)

    def _size(self, camera: int) -> tuple[int, int]:
        return super()._size(camera) if self.pictures[camera] is None else self._video(camera).size
