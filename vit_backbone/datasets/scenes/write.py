"""Generated scenes as a nuScenes root."""

import hashlib
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ...errors import InputError
from ...files import PathLike, read_json, write_json
from ...geometry.poses import rotation_quaternion
from ...geometry.rig import NUSCENES_CAMERAS, Size
from ..frames.tables import GENERATED_VERSION
from ..images import write_image
from ..nuscenes import attribute_from_speed
from ..results_file import to_results
from .capture import CLASSES, DELAYS, SIZE, STREAMS, Scene
from .world import FRAME_STEP

VERSION_FOLDER = "v1.0-generated"
MAX_FRAMES = 80
_CATEGORIES = dict(zip(CLASSES, ("vehicle.car", "vehicle.truck", "human.pedestrian.adult")))
_CHANNELS = (*NUSCENES_CAMERAS, "LIDAR_TOP")  # the devkit takes a sample's ego pose from the lidar's row
Tables = dict[str, list[dict[str, Any]]]


def _token(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _pose(matrix: np.ndarray) -> dict[str, list[float]]:
    return {"rotation": rotation_quaternion(matrix[:3, :3]), "translation": matrix[:3, 3].tolist()}


def _chain(rows: list[dict]) -> list[dict]:
    tokens = ["", *(row["token"] for row in rows), ""]
    return [row | {"prev": before, "next": after} for row, before, after in zip(rows, tokens, tokens[2:])]


def write_scenes(
    root: PathLike, train: int = 160, val: int = 30, frames: int = 3, seed: int = 0, size: Size = SIZE
) -> Path:
    """Write the scenes, unless the folder already holds these. The tables appear last, and at once."""
    root = Path(root).expanduser()
    if not 1 <= frames <= MAX_FRAMES or seed < 0 or max(size) > 4096:
        raise InputError(f"frames must be in 1..{MAX_FRAMES}, seed from 0, and size at most 4096 a side.")
    settings = {
        "version": GENERATED_VERSION,
        "train": train,
        "val": val,
        "frames": frames,
        "seed": seed,
        "size": list(size),
    }
    final, staging = root / VERSION_FOLDER, root / ".partial" / VERSION_FOLDER
    if (final / "generated.json").is_file() and read_json(final / "generated.json") == settings:
        return root
    if (
        root.is_file()
        or final.exists()
        or (root.exists() and any(root.iterdir()) and not staging.parent.exists())
    ):
        raise InputError(f"{root} already holds something else. Give a new or empty folder.")
    write_json(staging / "generated.json", settings)
    done = staging.parent / _token(settings)  # each finished scene's rows, so that a rerun resumes
    for other in set(staging.parent.iterdir()) - {staging, done}:  # its images are about to be overwritten
        shutil.rmtree(other) if other.is_dir() else other.unlink()
    tables, splits = _fixed_tables(), defaultdict(list)
    jobs = [(stream, number) for stream, count in (("train", train), ("val", val)) for number in range(count)]
    for stream, number in tqdm(jobs, "Generating scenes", delay=1, mininterval=2, file=sys.stderr):
        if not (part := done / f"{stream}-{number}.json").exists():
            scene_tables: Tables = defaultdict(list)
            start = 1_600_000_000 + 100 * number + 10_000_000 * STREAMS[stream]
            _add_scene(scene_tables, root, Scene(seed, stream, number, frames, size), start)
            write_json(part, scene_tables, indent=None)
        for name, rows in read_json(part).items():
            tables[name] += rows
        splits[stream].append(tables["scene"][-1]["name"])
    write_image(root / "maps" / "blank.png", np.zeros((8, 8, 3), np.uint8))  # the devkit insists on a map
    for name, rows in (*tables.items(), ("splits", splits)):
        write_json(staging / f"{name}.json", rows, indent=None)
    staging.rename(final)
    shutil.rmtree(staging.parent)
    return root


def _fixed_tables() -> Tables:
    attributes = sorted({attribute_from_speed(name, speed) for name in CLASSES for speed in (0, 1)})
    return {
        "category": [
            {"token": _token(k), "name": name, "description": ""} for k, name in _CATEGORIES.items()
        ],
        "attribute": [{"token": _token(name), "name": name, "description": ""} for name in attributes],
        "sensor": [
            {"token": _token(name), "channel": name, "modality": "lidar" if name == "LIDAR_TOP" else "camera"}
            for name in _CHANNELS
        ],
        "log": [
            {
                "token": _token("log"),
                "logfile": "",
                "vehicle": "",
                "date_captured": "",
                "location": "generated",
            }
        ],
        "map": [
            {
                "token": _token("map"),
                "log_tokens": [_token("log")],
                "category": "semantic_prior",
                "filename": "maps/blank.png",
            }
        ],
        **{name: [] for name in ("visibility", "scene", "sample", "sample_data", "ego_pose")},
        **{name: [] for name in ("calibrated_sensor", "instance", "sample_annotation")},
    }


def _add_scene(tables: Tables, root: Path, scene: Scene, start: int) -> None:
    key = scene.world.seed
    captures = [scene.capture(index) for index in range(scene.frames)]
    samples: list[dict[str, Any]] = [
        {
            "token": _token(key, i),
            "timestamp": round(1e6 * (start + i * FRAME_STEP)),
            "scene_token": _token(key),
        }
        for i in range(scene.frames)
    ]
    tables["sample"] += _chain(samples)
    ends = {"first_sample_token": samples[0]["token"], "last_sample_token": samples[-1]["token"]}
    about = {"name": scene.name, "description": "generated", "nbr_samples": len(samples)}
    tables["scene"].append({"token": _token(key), "log_token": _token("log"), **about, **ends})
    for camera, channel in enumerate(_CHANNELS):
        images = None if channel == "LIDAR_TOP" else [capture.images[camera] for capture in captures]
        _add_sensor(tables, root, scene, samples, camera, images)

    tracks = defaultdict(list)
    for sample, (_, boxes, actors) in zip(samples, captures):
        rows = to_results({sample["token"]: boxes})["results"][sample["token"]]
        for row, actor, points in zip(rows, actors.tolist(), boxes.points.tolist()):
            tracks[actor, row["detection_name"]].append(
                {name: row[name] for name in ("sample_token", "translation", "size", "rotation")}
                | {"token": _token(sample["token"], actor), "instance_token": _token(key, "actor", actor)}
                | {"attribute_tokens": [_token(row["attribute_name"])], "visibility_token": ""}
                | {"num_lidar_pts": points, "num_radar_pts": 0}
            )
    for (_, kind), rows in tracks.items():
        tables["sample_annotation"] += _chain(rows)
        ends = {"first_annotation_token": rows[0]["token"], "last_annotation_token": rows[-1]["token"]}
        instance = {
            "token": rows[0]["instance_token"],
            "category_token": _token(kind),
            "nbr_annotations": len(rows),
        }
        tables["instance"].append(instance | ends)


def _add_sensor(
    tables: Tables,
    root: Path,
    scene: Scene,
    samples: list[dict],
    camera: int,
    images: list[np.ndarray] | None,
) -> None:
    channel, rig = _CHANNELS[camera], scene.mounts
    mount: dict[str, Any] = {"token": _token(scene.world.seed, channel), "sensor_token": _token(channel)}
    mount |= _pose(rig.ego_from_camera[camera].numpy() if images else np.eye(4))
    tables["calibrated_sensor"].append(
        mount | {"camera_intrinsic": rig.intrinsics[camera].tolist() if images else []}
    )
    delay, (height, width) = (DELAYS[camera], rig.sizes[camera]) if images else (0.0, (0, 0))
    rows = []
    for index, sample in enumerate(samples):
        stamp = {
            "token": _token(sample["token"], channel),
            "timestamp": sample["timestamp"] - round(1e6 * delay),
        }
        tables["ego_pose"].append(stamp | _pose(scene.world_from_ego(index * FRAME_STEP - delay)))
        filename = f"samples/{channel}/{scene.name}-{index:02d}.jpg" if images else ""
        if images:
            write_image(root / filename, images[index])
        rows.append(
            stamp
            | {"sample_token": sample["token"], "ego_pose_token": stamp["token"], "is_key_frame": True}
            | {
                "calibrated_sensor_token": mount["token"],
                "filename": filename,
                "height": height,
                "width": width,
            }
            | {"fileformat": "jpg" if images else "pcd"}
        )
    tables["sample_data"] += _chain(rows)
