"""What `doctor PATH` finds in a dataset: its counts, its likely mistakes, and a picture."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ..datasets.detection.checks import boxes_by_class, check_learnable, find_warnings
from ..datasets.detection.dataset import NoLabelsFound, open_dataset
from ..datasets.detection.records import Split
from ..datasets.frames import frame_at, kitti, open_frames
from ..datasets.frames.checks import check_frames
from ..datasets.images import check_image_name, check_whole, write_drawing
from ..datasets.sources import holds_frames
from ..errors import InputError
from ..formats.outputs import check_output
from ..formats.token_folder import INDEX_NAME, StoredRecords, is_token_folder
from ..geometry.frame import Frame
from .canvas import tile
from .dataset_sheet import dataset_sheet
from .sheets import calibration_sheet

Findings = tuple[dict[str, Any], np.ndarray]  # a report, and a picture
_SMALL, _MEDIUM = 32**2, 96**2  # COCO's limits, in square pixels


def inspect_data(
    path: Path, output: str | None, frame: int = 0, split: str | None = None, box_layout: str | None = None
) -> dict[str, Any]:
    """A source of frames, a 2D dataset, or both, as KITTI is. The picture's name defaults by the kind."""
    if path.name == INDEX_NAME and is_token_folder(path.parent):
        path = path.parent
    has_frames = is_token_folder(path) or holds_frames(path)
    output = output or ("calibration.png" if has_frames else "samples.png")
    check_image_name(output)
    check_output(output, ".png", path)
    if path.suffix.lower() == ".json" and path.is_file() and b'"categories"' in path.read_bytes():
        raise InputError(f"{path} is a file of a 2D dataset. Give the folder with its labels and images.")
    parts = [_frames(path, frame, split, box_layout)] if has_frames else []
    if not has_frames or kitti.is_kitti(path):
        try:
            parts.append(_boxes_2d(path))
        except NoLabelsFound as error:
            if not has_frames:
                raise InputError(
                    f"{error} It holds no rig file, info file, nuScenes tables or KITTI training/ either. "
                    "A folder for each class, as a classifier takes, is checked by train."
                ) from error
    write_drawing(output, tile([picture for _, picture in parts], 1))
    merged = {key: value for report, _ in parts for key, value in report.items()}
    return merged | {"warnings": [w for report, _ in parts for w in report["warnings"]], "picture": output}


def _frames(path: Path, index: int, split: str | None, box_layout: str | None) -> Findings:
    """Stored tokens have no pixels, so their calibration is drawn on grey."""
    stored = StoredRecords(path, split) if is_token_folder(path) else None
    records = open_frames(path, split=split, box_layout=box_layout) if stored is None else stored
    frame = frame_at(records, index, path)
    checked, rig = check_frames(records), frame.rig
    mounts = {
        name: {
            "size": list(size),
            "position": pose[:3, 3].tolist(),
            "yaw_degrees": float(pose[1, 2].atan2(pose[0, 2]).rad2deg()),
        }
        for name, size, pose in zip(rig.names, rig.sizes, rig.ego_from_camera)
    }
    report = {"cameras": rig.names, "mounts": mounts, "boxes": len(frame.boxes), "frames": len(records)}
    report |= {"scenes": checked.scenes, "labels": checked.labels, "warnings": checked.warnings}
    if stored is not None:
        report["tokens"] = {key: getattr(stored.origin, key) for key in ("weights", "blocks", "speed")}
        grey = tuple(torch.full((3, *size), 128, dtype=torch.uint8) for size in rig.sizes)
        kept = {key.name: getattr(frame, key.name) for key in fields(Frame) if key.name != "images"}
        frame = Frame(grey, **kept)
    return report, calibration_sheet(frame)


def _boxes_2d(root: Path) -> Findings:
    dataset = open_dataset(root)
    splits, faults = {}, []
    for name in dataset.groups:
        try:
            split = dataset.split(name)
            for record in tqdm(split.records, f"Checking {name} images", delay=2):
                check_whole(record.path)
            splits[name] = split
        except InputError as error:
            if name != "test" or not splits:  # training does not need it, and its labels are often withheld
                raise
            faults.append(f"The test split cannot be used. {error}")
    if "train" in splits:
        check_learnable(splits["train"])
    else:
        faults.append(f"{root} is only for scoring. To train on it, {dataset.settings.advice('train: .')}.")
    shared = dataset.shared
    report = {
        "format": dataset.format,
        "classes": dataset.classes,
        "splits": {name: _describe(split, dataset.groups[name].origin) for name, split in splits.items()},
        "overlap": {" and ".join(names): sum(a == b for a, b in pairs) for names, pairs in shared.items()},
        "copies": {" and ".join(names): sum(a != b for a, b in pairs) for names, pairs in shared.items()},
        "left_out": {reason: list(map(str, paths)) for reason, paths in dataset.left_out.items() if paths},
        "warnings": [*faults, *find_warnings(dataset, splits)],
    }
    return report, dataset_sheet(splits)


def _describe(split: Split, origin: str) -> dict[str, Any]:
    scored = [item for record in split.records for item in record.annotations if not item.ignore]
    boxes = np.array([item.box for item in scored]).reshape(-1, 4)
    box_areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    areas = np.array([item.area or area for item, area in zip(scored, box_areas)])
    sizes = np.bincount(np.digitize(areas, [_SMALL, _MEDIUM]), minlength=3).tolist()
    sides = np.percentile(np.sqrt(box_areas), [0, 50, 100]).round(1).tolist() if scored else []
    return {
        "images": len(split.records),
        "boxes": split.counts["boxes"],
        "from": origin,
        "boxes_by_class": boxes_by_class(split),
        "box_sizes": dict(zip(("small", "medium", "large"), sizes)),
        "box_sides": dict(zip(("least", "median", "most"), sides)),
        "ignored_boxes": split.counts["boxes"] - len(scored),
        "ignored_regions": split.counts["ignored regions"],
        "dropped_boxes": split.counts["degenerate boxes dropped"] + split.counts["repeated boxes dropped"],
        "images_with_no_boxes": split.counts["images with no boxes"],
    }
