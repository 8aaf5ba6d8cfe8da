"""The official nuScenes results file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..geometry.boxes import Boxes
from .nuscenes import CLASSES, attribute_from_speed

MAX_BOXES = 500
# KITTI's and Waymo's names for what nuScenes counts in these classes.
_OFFICIAL_NAMES = {"cyclist": "bicycle", "person": "pedestrian", "person_sitting": "pedestrian", "van": "car"}


def with_attributes(boxes: Boxes) -> Boxes:
    speeds = np.linalg.norm(boxes.values[:, 7:], axis=1)
    return replace(boxes, attributes=np.array(list(map(attribute_from_speed, boxes.labels, speeds)), str))


def to_results(world_boxes: Mapping[str, Boxes]) -> dict[str, Any]:
    """World-frame boxes by sample token, as the JSON that the devkit and the server take.

    They refuse a file with any class but their ten, so boxes of other classes are left out.
    """
    meta = {
        "use_camera": True,
        "use_lidar": False,
        "use_radar": False,
        "use_map": False,
        "use_external": False,
    }
    results = {token: _rows(token, _official(boxes)) for token, boxes in world_boxes.items()}
    return {"meta": meta, "results": results}


def _official(boxes: Boxes) -> Boxes:
    given = [label.lower() for label in boxes.labels.tolist()]
    labels = np.array([_OFFICIAL_NAMES.get(label, label) for label in given], str)
    renamed = replace(boxes, labels=labels)
    attributes = np.where(labels == boxes.labels, boxes.attributes, with_attributes(renamed).attributes)
    attributes = np.where(np.isin(given, ["cyclist"]), "cycle.with_rider", attributes)
    return replace(renamed, attributes=attributes)[np.isin(labels, CLASSES)]


def _rows(token: str, boxes: Boxes) -> list[dict[str, Any]]:
    if len(boxes) > MAX_BOXES:
        raise InputError(f"Sample {token} has {len(boxes)} boxes. Keep its best {MAX_BOXES}.")
    return [
        {
            "sample_token": token,
            "translation": box[:3].tolist(),
            "size": box[[4, 3, 5]].tolist(),
            "rotation": [float(np.cos(box[6] / 2)), 0.0, 0.0, float(np.sin(box[6] / 2))],
            "velocity": np.nan_to_num(box[7:]).tolist(),
            "detection_name": str(label),
            "detection_score": float(score),
            "attribute_name": str(attribute),
        }
        for box, label, score, attribute in zip(boxes.values, boxes.labels, boxes.scores, boxes.attributes)
    ]


def from_results(content: Mapping[str, Any]) -> dict[str, Boxes]:
    found = {}
    for token, rows in content["results"].items():
        values = []
        for row in rows:
            (w, x, y, z), (width, length, height) = row["rotation"], row["size"]
            yaw = np.arctan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
            values.append([*row["translation"], length, width, height, yaw, *row["velocity"]])
        columns = (
            [row[key] for row in rows] for key in ("detection_name", "detection_score", "attribute_name")
        )
        found[token] = Boxes.of(values, *columns)
    return found
