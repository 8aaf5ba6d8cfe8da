"""Pictures to an MP4 file."""

import itertools
from collections.abc import Iterator

import cv2
import numpy as np

from ..datasets.images import DRAWING_TRAILER, check_replaceable
from ..errors import InputError
from ..files import PathLike, atomic_path

_UNTIMED_RATE = 2  # pictures a second, as nuScenes' key frames are


def write_video(path: PathLike, pictures: Iterator[np.ndarray], gap: float = np.nan) -> None:
    """`gap` is the seconds from picture to picture."""
    rate = _UNTIMED_RATE if np.isnan(gap) else round(1 / gap, 1)
    check_replaceable(path)  # before any picture is made
    first = next(pictures)
    size = (first.shape[1] // 2 * 2, first.shape[0] // 2 * 2)  # the codec needs even sides
    written = 0
    with atomic_path(path) as scratch:
        writer = cv2.VideoWriter(str(scratch), cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
        try:
            if not writer.isOpened():
                raise InputError(
                    f"This OpenCV cannot write {path}. Predict one frame at a time with --frame."
                )
            for picture in itertools.chain([first], pictures):
                written += 1
                writer.write(cv2.cvtColor(cv2.resize(picture, size), cv2.COLOR_RGB2BGR))
        finally:
            writer.release()
        if _count_frames(str(scratch)) != written:  # OpenCV's writer does not report a failed write
            raise InputError(f"Cannot write {path}: the video came out incomplete. Is the disk full?")
        with scratch.open("ab") as file:
            file.write(DRAWING_TRAILER)


def _count_frames(path: str) -> int:
    reader = cv2.VideoCapture(path)
    try:
        return sum(1 for _ in iter(reader.grab, False))
    finally:
        reader.release()
