"""The test images on which two detectors differ most."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...datasets.images import read_image
from ...viz.canvas import captioned, draw_boxes_2d, tile

_THRESHOLD = 0.3  # of a score, as in `predict`
_SHOWN = 6
_SIDE = 520  # pixels of a picture's longer side


def outcome(objects: list[dict], boxes: list[dict]) -> tuple[set[int], int]:
    """Which of an image's objects the boxes find at an IoU of 0.5, and how many boxes are false."""
    from pycocotools.mask import iou

    found, false = set[int](), 0
    for box in sorted(boxes, key=lambda box: -box["score"]):
        rivals = [
            i
            for i, item in enumerate(objects)
            if item["category_id"] == box["category_id"] and i not in found
        ]
        crowds = [objects[i]["iscrowd"] for i in rivals]
        overlaps = iou([box["bbox"]], [objects[i]["bbox"] for i in rivals], crowds)[0] if rivals else []
        hits = [
            (not crowd, overlap, i) for crowd, overlap, i in zip(crowds, overlaps, rivals) if overlap >= 0.5
        ]
        if not hits:
            false += 1
        elif max(hits)[0]:  # a box in an ignored region counts neither way
            found.add(max(hits)[2])
    return found, false


def _by_image(items: list[dict]) -> dict[Any, list[dict]]:
    groups = defaultdict(list)
    for item in items:
        if item.get("score", 1) >= _THRESHOLD:
            groups[item["image_id"]].append(item)
    return groups


def draw_disagreements(
    truth: dict[str, Any], boxes: dict[str, list[dict]], paths: dict[Any, str]
) -> np.ndarray:
    """A row for each image: its labels, then each detector's boxes. Both are in COCO's format."""
    names = {category["id"]: category["name"] for category in truth["categories"]}
    objects, confident = (
        _by_image(truth["annotations"]),
        {name: _by_image(detections) for name, detections in boxes.items()},
    )
    outcomes = {
        key: [outcome(objects[key], by_image[key]) for by_image in confident.values()] for key in paths
    }

    def disagreement(key: Any) -> int:
        (found, false), (other_found, other_false) = outcomes[key]
        return len(found ^ other_found) + abs(false - other_false)

    pictures = []
    for key in sorted(paths, key=disagreement, reverse=True)[:_SHOWN]:
        image, real = read_image(paths[key]), [item for item in objects[key] if not item["iscrowd"]]
        scale = _SIDE / max(image.shape[:2])
        size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
        image, panels = (
            cv2.resize(image, size, interpolation=cv2.INTER_AREA),
            {f"labels: {Path(paths[key]).name}": real},
        )
        for (name, by_image), (found, false) in zip(confident.items(), outcomes[key]):
            panels[f"{name}: {len(found)} of {len(real)} found, {false} false"] = by_image[key]
        for caption, items in panels.items():
            corners = [scale * np.cumsum(np.reshape(item["bbox"], (2, 2)), 0).flatten() for item in items]
            drawn = [{"label": names[item["category_id"]], "box": box} for item, box in zip(items, corners)]
            pictures.append(captioned(draw_boxes_2d(image, drawn), caption))
    return tile(pictures, 1 + len(boxes))
