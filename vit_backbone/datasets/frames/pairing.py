"""Putting a camera's images in order, and pairing the cameras by name or by time."""

import itertools
import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from .clocks import LONGEST_STAGGER, unit_of_date

_APART = 0.75  # of the step from one image to the next; exposures of one frame may be staggered by less
_NEAREST = 0.6  # of that step: half of it, and some jitter
_WHOLE, _DECIMAL = r"([0-9]+)", r"([0-9]+(?:\.[0-9]+)?)"
# As 20240131_235958 or 2024-01-31T23-59-58.250
_DATE_AND_TIME = re.compile(
    r"(?<!\d)(20\d\d)\D?(\d\d)\D?(\d\d)\D{0,2}(\d\d)\D?(\d\d)\D?(\d\d)(?:\D?(\d{3,9})|\.(\d\d?))?(?!\d)"
)


def in_name_order(paths: Sequence[Path]) -> list[Path]:
    """With 9 before 10. Raises InputError where the names do not give each image one place."""
    keys = dict(zip(paths, _keys(paths, _number_pattern(paths))))
    ordered = sorted(paths, key=keys.__getitem__)
    for first, second in itertools.pairwise(ordered):
        if keys[first] == keys[second]:
            raise InputError(f"{first} and {second.name} are one frame. Keep one, or list the `images`.")
    if 0 < len(strays := [path for path in ordered if len(keys[path]) == 1]) < len(paths):
        raise InputError(f"{strays[0]} has no number, unlike other images. Move it, or list the `images`.")
    return ordered


def _keys(paths: Sequence[Path], number: str) -> list[list[Any]]:
    """Each name as text and numbers in turn."""
    parts = (re.split(number, path.stem.casefold()) for path in paths)
    return [[Decimal(part) if index % 2 else part for index, part in enumerate(name)] for name in parts]


def _number_pattern(paths: Sequence[Path]) -> str:
    """Whether a dot is a decimal point, as in 1.15 before 1.2, or a separator, as in cam0.2 and cam0.15."""
    dotted = [re.findall(r"([^\W\d_]?)([0-9]+)\.([0-9]+)", path.stem) for path in paths]
    columns = [column for column in zip(*filter(None, dotted)) if len(set(column)) > 1]
    if not columns:
        return _DECIMAL
    letters, wholes, fractions = zip(*columns[-1])
    after_a_name = len(set(wholes)) == 1 and bool(letters[0]) and len(wholes[0]) < 9  # not a Unix time
    if len(set(map(len, fractions))) == 1:  # both readings give one order
        return _WHOLE if after_a_name else _DECIMAL
    if any(re.fullmatch("[1-9][0-9]*0", fraction) for fraction in fractions):  # .10 beside .9
        return _WHOLE
    if not after_a_name or any(re.match("0[0-9]", fraction) for fraction in fractions):
        return _DECIMAL
    for counted, measured in zip(*(sorted(zip(_keys(paths, n), paths)) for n in (_WHOLE, _DECIMAL))):
        if counted[1] != measured[1]:
            raise InputError(
                f"{counted[1]} comes before {measured[1].name} if the dot is a separator, and after it if it "
                "is a decimal point. Pad the numbers with zeros, or list the `images` in order."
            )
    return _WHOLE


def out_of_step(first: Sequence[Path], second: Sequence[Path]) -> list[int]:
    """The places, as far as the shorter list goes, at which two cameras' sorted images seem not to match."""
    a, b = _counters(first, second)
    if a is None or b is None:  # such as a drive's number and a frame's, which can only be equal or not
        keys: list[list[Any]] = [
            list(zip(*_changing_numbers(paths))) or [path.stem for path in paths] for paths in (first, second)
        ]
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
    apart |= all(units) & (np.abs(offsets) > LONGEST_STAGGER)
    slipped = np.abs(offsets - offsets[0]) >= _APART * step
    return np.flatnonzero(apart if apart[0] else apart | slipped).tolist()


def _changing_numbers(paths: Sequence[Path]) -> list[tuple[Decimal, ...]]:
    """The columns of numbers in the names, from the last, without those that only name the camera."""
    columns = zip(*(key[-2::-2] for key in _keys(paths, _number_pattern(paths))))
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
    ticking = any(np.ptp(np.floor(own)) > 0 for own in times)  # or else it is when a recording began
    return [
        _first_rising([*([camera_times] if ticking else []), *_changing_numbers(paths)])
        for camera_times, paths in zip(times, cameras)
    ]


def _first_rising(columns: list[Sequence[Any]]) -> np.ndarray | None:
    arrays = (np.array(column, float) for column in columns)
    return next((values for values in arrays if len(values) > 1 and (np.diff(values) > 0).all()), None)


def times_in_names(paths: Sequence[Path]) -> np.ndarray:
    """Seconds since 1970, from names that hold a date and time of day, or a Unix time in any unit."""
    for column in [list(map(_written_time, paths)), *_changing_numbers(paths)]:
        if (times := _first_rising([column])) is not None and (unit := unit_of_date(times[0])):
            return times / unit
    raise InputError(
        f"names such as {paths[0].name} hold no rising date or Unix time. Give `times` a file with the times."
    )


def usual_step(times: np.ndarray) -> float:
    return float(np.median(np.diff(times))) if len(times) > 1 else np.inf


def nearest_pictures(times: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """For each moment, the index of the nearest of a camera's rising `times`, or -1 if it took none then."""
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, moments)
    close = np.abs(times[nearest] - moments) <= min(_NEAREST * usual_step(times), LONGEST_STAGGER / 2)
    return np.where(close, nearest, -1)
