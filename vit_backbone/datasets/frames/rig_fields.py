"""The values in a rig file: poses, boxes and regions. docs/reference/data.md gives the format."""

from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...geometry.boxes import Boxes
from ...geometry.poses import numbers, quaternion_pose, rigid
from .record import naming


def fields(value: Any, *known: str) -> dict[str, Any]:
    """A mapping with no other keys than `known`. A key whose value is null counts as absent."""
    if not isinstance(value, dict):
        raise InputError(f"expected a mapping with the keys {', '.join(known)}.")
    if unknown := sorted(set(value) - set(known), key=str):
        raise InputError(f"unknown key {unknown[0]!r}. The keys here are {', '.join(known)}.")
    return {key: item for key, item in value.items() if item is not None}


def listed(value: Any, name: str) -> list[Any]:
    if value and not isinstance(value, list):
        raise InputError(f"{name} must be a list.")
    return value or []


def word(value: Any, name: str) -> str:
    """Text, or a number that serves as a name."""
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value != value:  # NaN
        raise InputError(
            f"{name} is {'missing or null' if value is None else repr(value)[:40]}. Give a name."
        )
    return str(value)


def read_path(value: Any, name: str, folder: Path) -> Path:
    return folder / Path(word(value, name).replace("\\", "/")).expanduser()


def read_pose(value: Any, name: str) -> np.ndarray:
    if not isinstance(value, dict):
        return rigid(value, name)
    orders = [key for key in ("quaternion_wxyz", "quaternion_xyzw") if key in value]
    if len(orders) != 1:
        raise InputError(
            f"{name} must say its quaternion's order: use the key quaternion_wxyz (nuScenes) or "
            "quaternion_xyzw (ROS, SciPy). Or give a 4x4 matrix."
        )
    given = fields(value, "translation", orders[0])
    quaternion = numbers(given[orders[0]], f"{name}.{orders[0]}", (4,))
    return quaternion_pose(np.roll(quaternion, int(orders[0].endswith("w"))), given["translation"], name)


def read_boxes(value: Any, name: str, default_label: str | None = None) -> Boxes:
    rows, labels, ids = [], [], []
    for index, item in enumerate(listed(value, name)):
        with naming(f"{name}[{index}]"):
            box = fields(item, "label", "centre", "length", "width", "height", "yaw", "velocity", "id")
            labels.append(word(box.get("label", default_label), "the label").strip())
            if not labels[-1]:
                raise InputError("the label is empty. Give a name.")
            rows.append(_box_values(box))
            if (track := float(numbers(box.get("id", -1), "a box's id", ()))) % 1 or abs(track) >= 2**53:
                raise InputError("a box's id must be a whole number of at most 15 digits.")
            ids.append(int(track))
    return Boxes.of(rows, labels, ids=ids)


def _box_values(box: dict[str, Any]) -> list[float]:
    shape = numbers([box[key] for key in ("length", "width", "height", "yaw")], "a box's size and yaw", (4,))
    if shape[:3].min() <= 0:
        raise InputError("a box's length, width and height must be positive.")
    if abs(shape[3]) > 2 * np.pi + 0.01:
        raise InputError(f"a box's yaw is {shape[3]:g}. Give radians.")
    given = box.get("velocity", [None, None])
    unknown = isinstance(given, list) and all(str(v).lower() in ("none", "nan", ".nan") for v in given)
    velocity = [np.nan, np.nan] if unknown else numbers(given, "velocity", (2,))
    return [*numbers(box["centre"], "a box's centre", (3,)), *shape, *velocity]


def read_regions(value: Any) -> np.ndarray:
    """[R, 4] left, top, right and bottom."""
    rows = [numbers(row, "each of ignored_regions", (4,)) for row in listed(value, "ignored_regions")]
    for index, (left, top, right, bottom) in enumerate(rows):
        if right <= left or bottom <= top or max(right, bottom) <= 1:
            raise InputError(
                f"ignored_regions[{index}] covers nothing. Give left, top, right, bottom in pixels."
            )
    return np.reshape(rows, (-1, 4))
