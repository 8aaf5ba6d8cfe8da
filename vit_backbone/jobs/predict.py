"""Run a trained model over images or frames, and write JSON and pictures."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..bev.model import BEVModel
from ..data.frames.record import FrameRecord, predecessor
from ..data.images import list_images, read_image, write_image
from ..errors import InputError
from ..files import write_json
from ..viz.canvas import draw_boxes_2d
from ..viz.sheets import detection_sheet
from ..viz.video import write_video

VERSION = 1
JSON_NAME = "predictions.json"
Detector = Callable[[np.ndarray, Path, float], list[dict[str, Any]]]


def predict_images(detector: Detector, source: Path, output: Path, threshold: float) -> dict[str, Any]:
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
        boxes = detector(rgb, path, threshold)
        write_image(output / f"{path.name}.boxes.jpg", draw_boxes_2d(rgb, boxes))
        images.append({"image": str(path), "boxes": boxes})
    result = {"version": VERSION, "images": images, "skipped": skipped}
    write_json(output / JSON_NAME, result)
    return result


def predict_frames(
    model: BEVModel,
    records: Sequence[FrameRecord],
    chosen: range,
    output: Path,
    threshold: float,
    notice: str,
) -> dict[str, Any]:
    """One frame gives a picture, and several a video."""
    frames = []

    def pictures() -> Iterator[np.ndarray]:
        for index in tqdm(chosen, "Predicting", delay=1):
            record = records[index]
            before = predecessor(records, index, record) if model.spec.temporal else None
            frame = record.load()
            boxes, vehicles, grid = model.detect([frame], [before.load() if before else None])[0]
            boxes = boxes[boxes.scores >= threshold]
            rows = [
                {"label": str(label), "score": float(score), "centre": box[:3], "velocity": box[7:]}
                | dict(zip(("length", "width", "height", "yaw"), box[3:7]))
                for box, label, score in zip(boxes.values.tolist(), boxes.labels, boxes.scores)
            ]
            frames.append({"token": frame.token, "scene": frame.scene, "boxes": rows})
            yield detection_sheet(
                frame, boxes, grid.reach, notice or f"{frame.scene}, frame {index}", vehicles
            )

    picture = output / ("predictions.png" if len(chosen) == 1 else "predictions.mp4")
    if len(chosen) == 1:
        write_image(picture, *pictures())
    else:
        write_video(picture, pictures())
    result = {"version": VERSION, "notice": notice, "picture": str(picture), "frames": frames}
    write_json(output / JSON_NAME, result)
    return result
