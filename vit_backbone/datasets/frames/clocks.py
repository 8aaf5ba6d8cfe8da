"""Timestamps, whichever unit they were written in."""

from collections.abc import Sequence

import numpy as np

from ...errors import InputError
from ...geometry.frame import LONGEST_GAP

UNITS = (1.0, 1e3, 1e6, 1e9)  # the ticks in a second: from seconds to nanoseconds
LONGEST_STAGGER = 0.3  # seconds between the exposures of one frame
SHORTEST_GAP = 0.004  # seconds: 250 frames a second
_HOUR = 3600
_UNIX_TIMES = (1e9, 4e9)  # seconds: the years 2001 to 2096


def unit_of_date(stamp: float) -> float | None:
    """The one of `UNITS` in which a timestamp is a date of this century, if there is one."""
    return next((unit for unit in UNITS if _UNIX_TIMES[0] <= stamp / unit <= _UNIX_TIMES[1]), None)


def ticks_per_second(times: Sequence[float] | np.ndarray, scenes: Sequence[str], expected: float) -> float:
    """The unit of `times`, as one of `UNITS`. It is `expected` unless the numbers show another.

    They show it by being a date of this century, or by the step from frame to frame. Steps alone never
    show milliseconds, because frames that are 100 seconds apart would look the same.
    """
    stamps = np.array(times, float).reshape(len(scenes))
    if not np.isfinite(stamps).all():
        raise InputError(f"the time of frame {np.isfinite(stamps).argmin()} is not a number. Give one.")
    names = np.array(scenes, str)
    order = np.lexsort((stamps, names))
    steps = np.diff(stamps[order])[names[order][1:] == names[order][:-1]]
    step = np.median(steps[steps > 0]) if (steps > 0).any() else np.nan
    by_step = [unit for unit in (1.0, 1e6, 1e9) if SHORTEST_GAP <= step / unit <= LONGEST_GAP]
    if expected in by_step:
        return expected
    by_date = unit_of_date(float(np.median(stamps))) if len(stamps) else None
    if by_date and (np.isnan(step) or SHORTEST_GAP <= step / by_date <= _HOUR):
        return by_date
    return by_step[0] if by_step else expected
