"""Pairing the cameras' images by name, and noticing when the names say that the pairs are wrong."""

import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from .clocks import unit_of_date

_APART = 0.75  # of the step from one image to the next; exposures of one frame may be staggered by less
# As 20240131_235958 or 2024-01-31T23-59-58.250
_DATE_AND_TIME = re.compile(
    r"(?<!\d)(20\d\d)\D?(\d\d)\D?(\d\d)\D{0,2}(\d\d)\D?(\d\d)\D?(\d\d)(?:\D?(\d{3,9})|\.(\d\d?))?(?!\d)"
)


def natural_order(path: Path) -> list[Any]:
    """A sort key that puts 9 before 10. The numbers of the name are at its odd places."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", path.stem)
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]


def out_of_step(first: Sequence[Path], second: Sequence[Path]) -> list[int]:
    """The places, as far as the shorter list goes, at which two cameras' sorted images seem not to match."""
    a, b = _counters(first, second)
    if a is None or b is None:  # such as a drive's number and a frame's, which can only be equal or not
        keys = [list(zip(*_changing_numbers(paths))) for paths in (first, second)]
        comparable = set(keys[0]) & set(keys[1])
        return [index for index, (x, y) in enumerate(zip(*keys)) if comparable and x != y]
    units = unit_of_date(a[0]), unit_of_date(b[0])
    if units[0] and units[1]:
        a, b = a / units[0], b / units[1]
    elif any(units):  # times cannot be compared with frame numbers
        return []
    step = np.quantile(np.concatenate([np.diff(a), np.diff(b)]), 0.25, method="lower")
    offsets = b[: len(a)] - a[: len(b)]
    if (a[0] > b[-1] or b[0] > a[-1]) and not any(units):
        offsets = offsets - offsets[0]  # each camera counts from a start of its own
    apart = np.abs(offsets) >= _APART * step
    slipped = np.abs(offsets - offsets[0]) >= _APART * step
    return np.flatnonzero(apart if apart[0] else apart | slipped).tolist()


def _changing_numbers(paths: Sequence[Path]) -> list[tuple[Decimal, ...]]:
    """The columns of numbers in the names, from the last, without those that only name the camera."""
    columns = zip(*(natural_order(path)[-2::-2] for path in paths))
    return [column for column in columns if len(set(column)) > 1]


def _written_time(path: Path) -> float:
    """The date and time of day in a name, as seconds since 1970, or NaN."""
    if (match := _DATE_AND_TIME.search(path.stem)) is None:
        return np.nan
    try:
        moment = datetime.fromisoformat("{}-{}-{}T{}:{}:{}+00:00".format(*match.groups()))
    except ValueError:
        return np.nan
    return moment.timestamp() + float(f"0.{match[7] or match[8] or 0}")


def _counters(*cameras: Sequence[Path]) -> list[np.ndarray | None]:
    """What always rises in each camera's names: the time of day, or else the last such number."""
    times = [list(map(_written_time, paths)) for paths in cameras]
    ticking = any(
        np.ptp(np.floor(camera_times)) > 0 for camera_times in times
    )  # or else it is when a recording began
    return [
        _first_rising([*([camera_times] if ticking else []), *_changing_numbers(paths)])
        for camera_times, paths in zip(times, cameras)
    ]


def _first_rising(columns: list[Sequence[Any]]) -> np.ndarray | None:
    arrays = (np.array(column, float) for column in columns)
    return next((values for values in arrays if len(values) > 1 and (np.diff(values) > 0).all()), None)
