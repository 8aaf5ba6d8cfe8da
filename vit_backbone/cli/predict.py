"""Predict labels or 2D boxes for images, or 3D boxes and a planned path for calibrated frames."""

import argparse
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ..datasets.drives import ego_state
from ..datasets.frames import open_frames
from ..datasets.frames.record import FrameRecord, predecessor
from ..datasets.images import BOXES_SUFFIX, READ_SUFFIXES, find_images, read_image, write_drawing
from ..datasets.sources import holds_frames
from ..errors import InputError
from ..files import write_json
from ..formats.heads import DEMO_NOTICE, DEMO_PLANNER, load_head, notice_of
from ..formats.outputs import check_output
from ..geometry.boxes import Boxes
from ..geometry.frame import Frame
from ..load import load_model
from ..models.bev.choice import AnyBEVModel
from ..models.bev.grid import BEVGrid
from ..models.classifier import Classifier
from ..models.fusion.navigation import COMMANDS
from ..models.fusion.planner import Planner
from ..viz.canvas import draw_boxes_2d
from ..viz.sheets import detection_sheet
from ..viz.video import write_video
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help=f"an image or a folder of them; for a BEV model, {options.FRAME_HELP}")
    parser.add_argument("--config", help="the config in the training run's work folder")
    parser.add_argument(
        "--checkpoint", help="its checkpoint, or a head file (default for frames: the demo's head)"
    )
    parser.add_argument(
        "--weights", help="a pretrained classifier (for an image: google/vit-base-patch16-224)"
    )
    parser.add_argument(
        "-o", "--output", type=Path, default="predictions", help="the folder to write (%(default)s)"
    )
    parser.add_argument("--threshold", type=float, default=0.3, help="the lowest score kept (%(default)s)")
    parser.add_argument("--command", dest="turn", choices=COMMANDS, help="also plan a path for this command")
    parser.add_argument("--limit", type=options.positive, help="stop after this many frames")
    options.add_frame(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    given = {field.name: getattr(args, field.name) for field in fields(Request) if field.name != "source"}
    result = predict(Request(Path(args.path).expanduser(), **given))
    labelled = [row for row in result.get("images", ()) if "labels" in row]
    for row in labelled:
        print(
            row["image"], *(f"  {found['score']:6.1%}  {found['label']}" for found in row["labels"]), sep="\n"
        )
    for reason in result.get("skipped", ()):
        print(f"Skipped: {reason}")
    if result.get("notice"):
        print(result["notice"])
    print(f"Wrote {args.output / JSON_NAME}{'' if labelled else ' and the pictures beside it'}.")
    return result


VERSION = 1
JSON_NAME = "predictions.json"
Detector = Callable[[np.ndarray, Path, float], list[dict[str, Any]]]


@dataclass(frozen=True)
class Request:
    """The arguments of `vit-backbone predict`."""

    source: Path
    output: Path
    config: str | None = None
    checkpoint: str | None = None
    weights: str | None = None
    threshold: float = 0.3
    turn: str | None = None  # the planner's command
    frame: int | None = None
    limit: int | None = None
    split: str | None = None
    box_layout: str | None = None
    device: str = "cpu"


def predict(request: Request) -> dict[str, Any]:
    """Choose the model that the request means, and run it. The result is what predictions.json holds."""
    _check_folder(request.output)
    model = _load_model(request)
    if model is not None and isinstance(model, Planner) != bool(request.turn):
        raise InputError("A planner needs --command left, right or straight, and no other model takes it.")
    if model is None or isinstance(model, AnyBEVModel | Planner):
        return _predict_on_frames(model, request)
    if isinstance(model, Classifier):
        return classify_images(model.to(request.device), request.source, request.output)
    return predict_images(model.to(request.device), request.source, request.output, request.threshold)


def _check_folder(output: Path) -> None:
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file, and -o names the folder to write. Choose another name.")
    if (earlier := output / JSON_NAME).is_file():
        with earlier.open("rb") as file:
            if not re.match(rb'\{\s*"version": \d+,\s*"(images|notice)"', file.read(64)):
                raise InputError(f"{earlier} exists, and predict did not write it. Choose another -o.")


def _load_model(request: Request) -> Any:
    """None stands for the demo's heads."""
    config, checkpoint, weights = request.config, request.checkpoint, request.weights
    if checkpoint and checkpoint.endswith(".safetensors") and not config and not weights:
        return load_model(checkpoint)
    if bool(config) != bool(checkpoint) or (config and weights):
        raise InputError(
            "Give both --config and --checkpoint, from a training run's work folder, or --weights."
        )
    if config and checkpoint:
        return load_model(checkpoint, config)
    if weights:
        return Classifier.from_pretrained(weights)
    if request.source.suffix.lower() in READ_SUFFIXES:
        return Classifier.from_pretrained()
    if not holds_frames(request.source):
        raise InputError(
            f"{request.source} holds no nuScenes tables, info file, rig file or KITTI folders. For a folder "
            "of images, choose a model with --config and --checkpoint, or with --weights."
        )
    return None


def _predict_on_frames(trained: AnyBEVModel | Planner | None, request: Request) -> dict[str, Any]:
    records = open_frames(request.source, split=request.split, box_layout=request.box_layout)
    chosen = range(len(records))[request.frame :][: request.limit or (None if request.frame is None else 1)]
    if not chosen:
        raise InputError(f"{request.source} has {len(records)} frames, so there is no frame {request.frame}.")
    if len(chosen) == 1:
        check_output(request.output / "predictions.png", ".png", request.source, (), request.box_layout)
    model = None if isinstance(trained, Planner) else (trained or load_head()).to(request.device)
    planner: Any = request.turn and ((trained or load_head(DEMO_PLANNER)).to(request.device), request.turn)
    notice = notice_of(request.checkpoint) if trained else DEMO_NOTICE
    return predict_frames(model, planner, records, chosen, request.output, request.threshold, notice)


def predict_images(detector: Detector, source: Path, output: Path, threshold: float) -> dict[str, Any]:
    def draw(rgb: np.ndarray, path: Path, found: dict[str, Any]) -> None:
        name = path.relative_to(source) if source.is_dir() else path.name
        write_drawing(output / f"{name}{BOXES_SUFFIX}", draw_boxes_2d(rgb, found["boxes"]))

    return _each_image(lambda rgb, path: {"boxes": detector(rgb, path, threshold)}, source, output, draw)


def classify_images(model: Classifier, source: Path, output: Path) -> dict[str, Any]:
    def describe(rgb: np.ndarray, path: Path) -> dict[str, Any]:
        best = model.top_labels(torch.from_numpy(rgb).permute(2, 0, 1))
        return {"labels": [{"label": label, "score": score} for label, score in best]}

    return _each_image(describe, source, output)


def _each_image(
    describe: Callable[[np.ndarray, Path], dict],
    source: Path,
    output: Path,
    draw: Callable[[np.ndarray, Path, dict], None] | None = None,
) -> dict[str, Any]:
    """An image that cannot be read or run is skipped and listed, unless they all are. So is a picture."""
    paths = find_images(source) if source.is_dir() else [source]
    if not paths:
        raise InputError(f"{source} and its subfolders hold no images. Give a folder that does.")
    images, skipped = [], []
    for path in tqdm(paths, "Predicting", delay=1):
        try:
            rgb = read_image(path)
            found = _run_on(describe, rgb, path)
            images.append({"image": str(path)} | found)
            if draw is not None:
                draw(rgb, path, found)
        except InputError as error:
            skipped.append(str(error))
    if not images:
        others = f"None of the {len(paths)} images in {source} could be used. " if len(paths) > 1 else ""
        raise InputError(f"{others}{skipped[0]}")
    result = {"version": VERSION, "images": images, "skipped": skipped}
    write_json(output / JSON_NAME, result)
    return result


def _run_on(describe: Callable[[np.ndarray, Path], dict], rgb: np.ndarray, path: Path) -> dict[str, Any]:
    try:
        return describe(rgb, path)
    except Exception as error:  # the config's own pipeline runs here, and can raise anything
        height, width = rgb.shape[:2]
        raise InputError(
            f"The model cannot run on {path}, which is {width}x{height}. If it is very thin or large, crop "
            f"or pad it. {type(error).__name__}: {' '.join(str(error).split()):.200}"
        ) from error


def _rows(boxes: Boxes) -> list[dict[str, Any]]:
    return [
        {"label": str(label), "score": float(score), "centre": box[:3]}
        | ({"velocity": box[7:]} if np.isfinite(box[7:]).all() else {})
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
    model: AnyBEVModel | None,
    planner: tuple[Planner, str] | None,
    records: Sequence[FrameRecord],
    chosen: range,
    output: Path,
    threshold: float,
    notice: str,
) -> dict[str, Any]:
    """Boxes from a model, a path from a planner and its command, or both. Several frames give a video."""
    frames, stream = [], None if model is None else model.stream()

    def pictures() -> Iterator[np.ndarray]:
        for index in tqdm(chosen, "Predicting", delay=1):
            record = records[index]
            frame, before = record.load(), predecessor(records, index, record)
            row: dict[str, Any] = {"token": frame.token, "scene": frame.scene}
            boxes, vehicles, grid, paths = Boxes.of(), None, BEVGrid(32), {}
            if stream is not None:
                if before is not None and index == chosen[0] and stream.model.spec.temporal:
                    stream(before.load())
                boxes, vehicles, grid = stream(frame)
                boxes = boxes[boxes.scores >= threshold]
                row["boxes"] = _rows(boxes)
            if planner is not None:
                paths = {planner[1]: _plan(*planner, frame, record, before)}
                row |= {"command": planner[1], "waypoints": paths[planner[1]].tolist()}
            frames.append(row)
            title = notice or f"{frame.scene}, frame {index}"
            yield detection_sheet(frame, boxes, grid, title, vehicles, paths)

    picture = output / ("predictions.png" if len(chosen) == 1 else "predictions.mp4")
    if len(chosen) == 1:
        write_drawing(picture, *pictures())
    else:
        write_video(picture, pictures())
    result = {"version": VERSION, "notice": notice, "picture": str(picture), "frames": frames}
    write_json(output / JSON_NAME, result)
    return result
