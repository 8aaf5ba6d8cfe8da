"""Pairing the cameras' images by name, and noticing when the names say that the pairs are wrong."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

_APART = 0.75  # of the step from one image to the next; exposures of one frame may be staggered by less


def natural_order(path: Path) -> list[Any]:
    """A sort key that puts 9 before 10. The numbers of the name are at its odd places."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", path.stem)
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]


def out_of_step(first: Sequence[Path], second: Sequence[Path]) -> list[int]:
    """The places at which two cameras' sorted images seem to show different moments."""
    fields = [_changing_numbers(paths) for paths in (first, second)]
    a, b = (_counter(own) for own in fields)
    if a is None or b is None:  # dates and times of day, which can only be equal or not
        keys = [list(zip(*own)) for own in fields]
        comparable = set(keys[0]) & set(keys[1])
        return [index for index, (x, y) in enumerate(zip(*keys)) if comparable and x != y]
    step = np.quantile(np.concatenate([np.diff(a), np.diff(b)]), 0.25, method="lower")
    offsets = b - a
    if a[0] > b[-1] or b[0] > a[-1]:  # each camera counts from a start of its own
        offsets = offsets - offsets[0]
    apart = np.abs(offsets) >= _APART * step
    slipped = np.abs(offsets - offsets[0]) >= _APART * step
    return np.flatnonzero(apart if apart[0] else apart | slipped).tolist()


def _changing_numbers(paths: Sequence[Path]) -> list[tuple[Decimal, ...]]:
    """The columns of numbers in the names, from the last, without those that only name the camera."""
    columns = zip(*(natural_order(path)[-2::-2] for path in paths))
    return [column for column in columns if len(set(column)) > 1]


def _counter(columns: list[tuple[Decimal, ...]]) -> np.ndarray | None:
    """The frame number or timestamp: the last number in the names that always rises."""
    arrays = (np.array(column, float) for column in columns)
    return next((values for values in arrays if (np.diff(values) > 0).all()), None)
