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
from .record import FrameRecord

# The containers that store when each picture was taken. A bare stream, such as .h264, does not.
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".ts", ".mts", ".mpg", ".mpeg")
_LEAD = 16  # pictures by which a seek aims early, for OpenCV's seeks assume an even rate
_SKIP = 64  # pictures that are decoded rather than sought past
_ROUNDING = 1e-4  # seconds


def opencv() -> Any:
    try:
        import cv2  # slow to import
    except ImportError as error:
        raise InputError(NO_LIBGL) from error
    return cv2


def _open(path: Path, *options: int) -> Any:
    cv2 = opencv()
    capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, options)
    if not capture.isOpened():
        raise InputError(f"Cannot read the video {path}. It may be cut off: copy it again.")
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)  # calibration refers to the pixels as stored
    return capture


def _stamps(capture: Any) -> Iterator[float]:
    """The seconds of each picture from here on."""
    while capture.grab():
        yield capture.get(opencv().CAP_PROP_POS_MSEC) / 1000


def _picture_times(path: Path) -> np.ndarray:
    """Seconds from the first picture. Packets give them without decoding, if the last picture agrees."""
    cv2, pictures = opencv(), _open(path)
    packets = np.unique(list(_stamps(_open(path, cv2.CAP_PROP_FORMAT, -1))))
    if (first := next(_stamps(pictures), None)) is None:
        raise InputError(f"Cannot decode the video {path}. Copy it again, or convert it to H.264 in MP4.")
    if len(packets):
        pictures.set(cv2.CAP_PROP_POS_MSEC, 1000 * packets[-min(_LEAD, len(packets))])
        if abs(max(_stamps(pictures), default=-1) - first - np.ptp(packets)) < _ROUNDING:
            return packets - packets[0]
    # As in a file that was trimmed without encoding it again, which keeps packets that are never shown.
    stamps = np.unique(list(tqdm(_stamps(_open(path)), f"Timing {path.name}", delay=2)))
    return stamps[stamps >= first] - first


class Video:
    """Use `open_video`. Reading in order decodes each picture once."""

    def __init__(self, path: Path) -> None:
        self.path, cv2, capture = path, opencv(), _open(path)
        self.size = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)), int(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
        limits.check_limit(self.size[0] * self.size[1], limits.PIXELS, f"Pixels in {path}", "Scale it down.")
        self.turned = bool(capture.get(cv2.CAP_PROP_ORIENTATION_META))
        self.times = _picture_times(path)

    def read(self, index: int) -> np.ndarray:
        """RGB uint8 [H, W, 3]."""
        return _decoders(os.getpid())(self).read(index)


def open_video(path: Path) -> Video:
    if not path.is_file() or path.suffix.lower() not in VIDEO_SUFFIXES:
        raise InputError(f"{path} is no video file. Give one that ends in {', '.join(VIDEO_SUFFIXES)}.")
    return _video(path.absolute(), path.stat().st_size, path.stat().st_mtime_ns)


@lru_cache(maxsize=1024)
def _video(path: Path, *_version: int) -> Video:
    return Video(path)


@cache
def _decoders(_process: int) -> Callable[[Video], "_Decoder"]:
    """Each process has its own. A forked one can neither use nor close a decoder that it inherits."""
    return lru_cache(maxsize=limits.CAMERAS)(_Decoder)


class _Decoder:
    def __init__(self, video: Video) -> None:
        self.path, self.times, self._lock = video.path, video.times, threading.Lock()
        self._rewind()

    def _rewind(self) -> None:
        self._capture, self._at = _open(self.path), 0  # `_at` is the picture that was grabbed last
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
                raise InputError(f"{self.path} is damaged at {self.times[index]:.2f} s. Copy it again.")
            return np.ascontiguousarray(bgr[..., ::-1])


@dataclass(frozen=True, kw_only=True)
class VideoRecord(FrameRecord):
    """A frame in which some of `paths` are videos."""

    pictures: tuple[int | None, ...]  # each camera's place in its video, or None for an image file

    def _pixels(self, camera: int) -> np.ndarray:
        picture = self.pictures[camera]
        return super()._pixels(camera) if picture is None else open_video(self.paths[camera]).read(picture)

    def _size(self, camera: int) -> tuple[int, int]:
        return super()._size(camera) if self.pictures[camera] is None else open_video(self.paths[camera]).size
