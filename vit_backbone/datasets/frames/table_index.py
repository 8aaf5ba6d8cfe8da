"""nuScenes tables, boiled down to the arrays that key frames need and cached on disk."""

import contextlib
import hashlib
import os
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ijson
import numpy as np
from tqdm import tqdm

from ...errors import InputError
from ...files import atomic_path
from .clocks import ticks_per_second, unit_of_date
from .record import naming, point_count

Index = dict[str, np.ndarray]
_VERSION = 3
_FALSE = (False, "false", "False", "0")
_CACHE_FROM = 500  # frames; fewer index in about a second
_LONGEST_STEP = 1.5  # seconds between annotations that still give a velocity


def load_index(folder: Path) -> Index:
    """The cache is keyed by every table's size and date, and is rebuilt if it cannot be read."""
    stamps = [(p.name, p.stat().st_size, p.stat().st_mtime_ns) for p in sorted(folder.glob("*.json"))]
    key = hashlib.sha256(repr((_VERSION, folder.resolve(), stamps)).encode()).hexdigest()[:24]
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = home / "vit_backbone" / f"tables-{key}.npz"
    with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(cache) as stored:
        return dict(stored)
    index = _build(folder)
    if len(index["token"]) >= _CACHE_FROM:
        with contextlib.suppress(InputError), atomic_path(cache) as scratch:
            np.savez(scratch, **index)  # type: ignore[arg-type]
    return index


def iter_rows(path: Path) -> Iterator[dict]:
    """The rows of a JSON list, one at a time. A nuScenes table would take 10 GB if it were parsed whole."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            chunks = iter(lambda: file.read(2**16).encode(), b"")
            yield from ijson.items(ijson.from_iter(chunks), "item", use_float=True)
    except OSError as error:
        raise InputError(f"cannot read the table {path.name}: {error.strerror}.") from error
    except (ijson.JSONError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path.name} is cut off or not a JSON list ({cause}). Extract it again.") from error


def _rows(folder: Path, table: str) -> Iterator[dict]:
    return iter(tqdm(iter_rows(folder / f"{table}.json"), f"Indexing {table}", delay=2, file=sys.stderr))


def _by_token(folder: Path, table: str, read: Callable[[dict], Any]) -> dict[str, Any]:
    """What `read` makes of each row, unless that is None. A fault names the table and the row."""
    found: dict[str, Any] = {}
    for number, row in enumerate(_rows(folder, table)):
        try:
            if (value := read(row)) is not None and found.setdefault(row["token"], value) != value:
                raise InputError(f"an earlier row has the token {row['token']!r} too. Give each its own.")
        except Exception:
            with naming(f"{table}.json, row {number}"):  # entered only here, for there are millions of rows
                raise
    return found


def _linked(row: dict, key: str, table: dict[str, Any]) -> Any:
    if row[key] not in table:
        raise InputError(
            f"its {key}, {row[key]!r}, is not in {key.removesuffix('_token')}.json. Add it there."
        )
    return table[row[key]]


def _name(row: dict) -> str:
    if row["name"] is None:
        raise InputError("it has a null name. Give it a name.")
    return str(row["name"])


def _floats(row: dict, **lengths: int) -> tuple[float, ...]:
    """The lists under these keys, joined."""
    for key, length in lengths.items():
        if not isinstance(row[key], list) or len(row[key]) != length or None in row[key]:
            raise InputError(f"{key} must be a list of {length} numbers.")
    return tuple(float(value) for key in lengths for value in row[key])


def _build(folder: Path) -> Index:
    names = _by_token(folder, "scene", _name)
    found = _by_token(folder, "sample", lambda r: (_linked(r, "scene_token", names), float(r["timestamp"])))
    tokens = sorted(found, key=lambda token: (found[token], token))
    scenes, times = [found[token][0] for token in tokens], np.array([found[token][1] for token in tokens])
    tick = 1 / ticks_per_second(times, scenes, 1e6)
    order = {token: index for index, token in enumerate(tokens)}
    index = {"scene": np.array(scenes), "token": np.array(tokens, str), "seconds": times * tick}
    return index | _sensors(folder, order, tick) | _boxes(folder, order, index["seconds"])


class _Shot(NamedTuple):
    """One sensor's part of a key frame."""

    sample: int
    channel: str
    file: bytes
    size: tuple[int, int]
    seconds: float  # 0 if unknown
    intrinsics: tuple[float, ...]
    mount: tuple[float, ...]
    pose_token: str


def _sensors(folder: Path, order: dict[str, int], tick: float) -> Index:
    sensors = _by_token(folder, "sensor", lambda row: (str(row["channel"]), row["modality"]))

    def read_mount(row: dict) -> tuple:
        """Empty for a sensor that frames do not need."""
        channel, modality = _linked(row, "sensor_token", sensors)
        if modality != "camera" and channel != "LIDAR_TOP":
            return ()
        intrinsics = np.array(row.get("camera_intrinsic") or np.zeros(9), float).reshape(9)
        return channel, tuple(intrinsics.tolist()), _floats(row, rotation=4, translation=3)

    def read_shot(row: dict) -> _Shot | None:
        if row["is_key_frame"] in _FALSE or row["sample_token"] not in order:
            return None
        if not (mount := _linked(row, "calibrated_sensor_token", mounts)):
            return None
        file = row["filename"].replace("\\", "/").encode()
        size = (int(float(row.get("height") or 0)), int(float(row.get("width") or 0)))
        stamp = float(row.get("timestamp") or 0)
        seconds = stamp / unit if (unit := unit_of_date(stamp)) else stamp * tick
        channel, intrinsics, pose = mount
        return _Shot(
            order[row["sample_token"]], channel, file, size, seconds, intrinsics, pose, row["ego_pose_token"]
        )

    mounts = _by_token(folder, "calibrated_sensor", read_mount)
    shots = sorted(_by_token(folder, "sample_data", read_shot).values(), key=lambda shot: shot[:2])
    needed = {shot.pose_token for shot in shots}
    poses = _by_token(
        folder, "ego_pose", lambda r: _floats(r, rotation=4, translation=3) if r["token"] in needed else None
    )
    if absent := needed - set(poses):
        raise InputError(f"ego_pose.json lacks the pose {min(absent)}. Extract the tables again.")
    return {
        "shot_sample": np.array([shot.sample for shot in shots]),
        "shot_channel": np.array([shot.channel for shot in shots]),
        "shot_file": np.array([shot.file for shot in shots]),
        "shot_size": np.array([shot.size for shot in shots], int),
        "shot_seconds": np.array([shot.seconds for shot in shots]),
        "shot_intrinsics": np.array([shot.intrinsics for shot in shots]).reshape(len(shots), 3, 3),
        "shot_mount": np.array([shot.mount for shot in shots]),
        "shot_pose": np.array([poses[shot.pose_token] for shot in shots]),
    }


def _boxes(folder: Path, order: dict[str, int], seconds: np.ndarray) -> Index:
    categories, attributes = _by_token(folder, "category", _name), _by_token(folder, "attribute", _name)
    words = {word: code for code, word in enumerate(sorted({"", *categories.values(), *attributes.values()}))}
    instances = _by_token(folder, "instance", lambda row: words[_linked(row, "category_token", categories)])

    def read_box(row: dict) -> tuple | None:
        """The tokens of the object's boxes before and after, then 14 numbers."""
        if row["sample_token"] not in order:
            return None
        tags = row["attribute_tokens"]
        attribute = _linked({"attribute_token": tags[0]}, "attribute_token", attributes) if tags else ""
        codes = order[row["sample_token"]], _linked(row, "instance_token", instances), words[attribute]
        points = point_count(row.get("num_lidar_pts"), row.get("num_radar_pts"))
        return row["prev"], row["next"], *codes, points, *_floats(row, translation=3, size=3, rotation=4)

    rows = _by_token(folder, "sample_annotation", read_box)
    place = {token: index for index, token in enumerate(rows)}
    table = np.fromiter((row[2:] for row in rows.values()), (float, 14), len(rows))
    links = ((place.get(row[0], i), place.get(row[1], i)) for i, row in enumerate(rows.values()))
    ends = np.fromiter(links, (int, 2), len(rows))
    sample = table[:, 0].astype(int)
    span = seconds[sample[ends[:, 1]]] - seconds[sample[ends[:, 0]]]
    steps = (ends != np.arange(len(ends))[:, None]).sum(1)
    span = np.where((span > 0) & (span <= _LONGEST_STEP * steps), span, np.nan)
    velocity = (table[ends[:, 1], 4:6] - table[ends[:, 0], 4:6]) / span[:, None]
    w, x, y, z = table[:, 10:].T
    yaw = np.arctan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
    values = np.column_stack([table[:, [4, 5, 6, 8, 7, 9]], yaw, velocity])  # the tables say width first
    by_sample = np.argsort(sample, kind="stable")
    return {
        "words": np.array(list(words)),
        "box_sample": sample[by_sample],
        "box_codes": table[by_sample, 1:4].astype(int),
        "box_values": values[by_sample],
    }
