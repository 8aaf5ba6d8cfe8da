"""Run a trained model over images or frames, and write JSON and pictures."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ..bev.model import BEVModel
from ..data.drives import ego_state
from ..data.frames.record import FrameRecord, predecessor
from ..data.images import list_images, read_image, write_image
from ..errors import InputError
from ..files import write_json
from ..fusion.planner import Planner
from ..geometry.boxes import Boxes
from ..geometry.frame import Frame
from ..models.classifier import Classifier
from ..viz.canvas import draw_boxes_2d
from ..viz.sheets import detection_sheet
from ..viz.video import write_video

VERSION = 1
JSON_NAME = "predictions.json"
Detector = Callable[[np.ndarray, Path, float], list[dict[str, Any]]]


def predict_images(detector: Detector, source: Path, output: Path, threshold: float) -> dict[str, Any]:
    def describe(rgb: np.ndarray, path: Path) -> dict[str, Any]:
        boxes = detector(rgb, path, threshold)
        write_image(output / f"{path.name}.boxes.jpg", draw_boxes_2d(rgb, boxes))
        return {"boxes": boxes}

    return _each_image(describe, source, output)


def classify_images(model: Classifier, source: Path, output: Path) -> dict[str, Any]:
    def describe(rgb: np.ndarray, path: Path) -> dict[str, Any]:
        best = model.top_labels(torch.from_numpy(rgb).permute(2, 0, 1))
        return {"labels": [{"label": label, "score": score} for label, score in best]}

    return _each_image(describe, source, output)


def _each_image(describe: Callable[[np.ndarray, Path], dict], source: Path, output: Path) -> dict[str, Any]:
    """In a folder, unreadable images are skipped and listed."""
    paths = list_images(source) if source.is_dir() else [source]
    if not paths:
        raise InputError(f"{source} holds no images.")
    images, skipped = [], []
    for path in tqdm(paths, "Predicting", delay=1):
        try:
            rgb = read_image(path)
        except InputError as error:
            if not source.is_dir():
                raise
            skipped.append(str(error))
            continue
        images.append({"image": str(path)} | describe(rgb, path))
    result = {"version": VERSION, "images": images, "skipped": skipped}
    write_json(output / JSON_NAME, result)
    return result


def _rows(boxes: Boxes) -> list[dict[str, Any]]:
    return [
        {"label": str(label), "score": float(score), "centre": box[:3], "velocity": box[7:]}
        | dict(zip(("length", "width", "height", "yaw"), box[3:7]))
        for box, label, score in zip(boxes.values.tolist(), boxes.labels, boxes.scores)
    ]


@torch.no_grad()
def _plan(
    planner: Planner, command: str, frame: Frame, record: FrameRecord, before: FrameRecord | None
) -> np.ndarray:
    state = None
    if before is not None:
        state = ego_state(record.world_from_ego, before.world_from_ego, record.seconds - before.seconds)
    return planner([frame], [command], [state])[0].cpu().numpy()


def predict_frames(
    model: BEVModel | None,
    planner: tuple[Planner, str] | None,
    records: Sequence[FrameRecord],
    chosen: range,
    output: Path,
    threshold: float,
    notice: str,
) -> dict[str, Any]:
    """Boxes from a model, a path from a planner and its command, or both. Several frames give a video."""
    frames = []

    def pictures() -> Iterator[np.ndarray]:
        for index in tqdm(chosen, "Predicting", delay=1):
            record = records[index]
            frame, before = record.load(), predecessor(records, index, record)
            row: dict[str, Any] = {"token": frame.token, "scene": frame.scene}
            boxes, vehicles, reach, paths = Boxes.of(), None, 32.0, {}
            if model is not None:
                history = before.load() if before and model.spec.temporal else None
                boxes, vehicles, grid = model.detect([frame], [history])[0]
                boxes, reach = boxes[boxes.scores >= threshold], grid.reach
                row["boxes"] = _rows(boxes)
            if planner is not None:
                paths = {planner[1]: _plan(*planner, frame, record, before)}
                row |= {"command": planner[1], "waypoints": paths[planner[1]].tolist()}
            frames.append(row)
            title = notice or f"{frame.scene}, frame {index}"
            yield detection_sheet(frame, boxes, reach, title, vehicles, paths)

    picture = output / ("predictions.png" if len(chosen) == 1 else "predictions.mp4")
    if len(chosen) == 1:
        write_image(picture, *pictures())
    else:
        write_video(picture, pictures())
    result = {"version": VERSION, "notice": notice, "picture": str(picture), "frames": frames}
    write_json(output / JSON_NAME, result)
    return result
