"""nuScenes tables, boiled down to the arrays that key frames need and cached on disk."""

import contextlib
import hashlib
import os
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

import ijson
import numpy as np
from tqdm import tqdm

from ...errors import InputError
from ...files import atomic_path
from .clocks import ticks_per_second

Index = dict[str, np.ndarray]
_VERSION = 2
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


def _names(folder: Path, table: str) -> dict[str, str]:
    names = {row["token"]: row["name"] for row in _rows(folder, table)}
    if unnamed := [token for token, name in names.items() if name is None]:
        raise InputError(f"the row {unnamed[0]} of {table}.json has a null name. Give it a name.")
    return names


def _build(folder: Path) -> Index:
    scenes = _names(folder, "scene")
    samples = sorted(
        (scenes[r["scene_token"]], float(r["timestamp"]), r["token"]) for r in _rows(folder, "sample")
    )
    order = {token: index for index, (_, _, token) in enumerate(samples)}
    times = np.array([time for _, time, _ in samples])
    seconds = times * (1 / ticks_per_second(times, [scene for scene, _, _ in samples], 1e6))
    index = {"scene": np.array([s[0] for s in samples]), "token": np.array(list(order)), "seconds": seconds}
    return index | _sensors(folder, order) | _boxes(folder, order, seconds)


def _sensors(folder: Path, order: dict[str, int]) -> Index:
    sensors = {row["token"]: row for row in _rows(folder, "sensor")}
    mounts = {row["token"]: row for row in _rows(folder, "calibrated_sensor")}
    shots = []
    for row in _rows(folder, "sample_data"):
        if row["is_key_frame"] not in _FALSE and row["sample_token"] in order:
            mount = mounts[row["calibrated_sensor_token"]]
            sensor = sensors[mount["sensor_token"]]
            if sensor["modality"] == "camera" or sensor["channel"] == "LIDAR_TOP":
                size = (row.get("height") or 0, row.get("width") or 0)
                shots.append(
                    (
                        order[row["sample_token"]],
                        sensor["channel"],
                        row["filename"],
                        size,
                        mount,
                        row["ego_pose_token"],
                    )
                )
    shots.sort(key=lambda shot: shot[:2])
    needed = {shot[5] for shot in shots}
    poses = {
        r["token"]: r["rotation"] + r["translation"]
        for r in _rows(folder, "ego_pose")
        if r["token"] in needed
    }
    if absent := needed - set(poses):
        raise InputError(f"ego_pose.json lacks the pose {min(absent)}. Extract the tables again.")
    return {
        "shot_sample": np.array([shot[0] for shot in shots]),
        "shot_channel": np.array([shot[1] for shot in shots]),
        "shot_file": np.array([shot[2].replace("\\", "/").encode() for shot in shots]),
        "shot_size": np.array([shot[3] for shot in shots], float).astype(int),
        "shot_intrinsics": np.array(
            [np.ravel(shot[4].get("camera_intrinsic") or np.zeros(9)).astype(float) for shot in shots]
        ).reshape(len(shots), 3, 3),
        "shot_mount": np.array([shot[4]["rotation"] + shot[4]["translation"] for shot in shots], float),
        "shot_pose": np.array([poses[shot[5]] for shot in shots], float),
    }


def _boxes(folder: Path, order: dict[str, int], seconds: np.ndarray) -> Index:
    categories, attributes = _names(folder, "category"), _names(folder, "attribute")
    words = {word: code for code, word in enumerate(sorted({"", *categories.values(), *attributes.values()}))}
    instances = {row["token"]: words[categories[row["category_token"]]] for row in _rows(folder, "instance")}
    rows: list[tuple] = []
    links, place = [], {}
    for row in _rows(folder, "sample_annotation"):
        if row["sample_token"] in order:
            tags = row["attribute_tokens"]
            place[row["token"]] = len(rows)
            links.append((row["prev"], row["next"]))
            codes = (
                order[row["sample_token"]],
                instances[row["instance_token"]],
                words[attributes[tags[0]] if tags else ""],
            )
            points = float(row["num_lidar_pts"]) + float(row["num_radar_pts"])
            rows.append((*codes, points, *row["translation"], *row["size"], *row["rotation"]))
    table = np.array(rows, float).reshape(len(rows), 14)
    ends = np.array([[place.get(token, i) for token in pair] for i, pair in enumerate(links)], int).reshape(
        -1, 2
    )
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
