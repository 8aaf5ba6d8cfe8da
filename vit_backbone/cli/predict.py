"""Predict labels or 2D boxes for images, or 3D boxes and a planned path for calibrated frames."""

import argparse
import os
import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ..datasets.class_folders import read_class_folders
from ..datasets.detection.dataset import open_dataset
from ..datasets.drives import ego_state
from ..datasets.frames.checks import recording_warnings
from ..datasets.frames.record import FrameRecord, predecessor
from ..datasets.images import BOXES_SUFFIX, READ_SUFFIXES, find_images, read_image, write_drawing
from ..datasets.sources import holds_frames
from ..errors import InputError
from ..files import write_json
from ..formats.heads import DEMO_PLANNER, load_head
from ..formats.outputs import check_output
from ..formats.token_folder import is_token_folder, open_source
from ..geometry.boxes import Boxes
from ..geometry.frame import Frame, follows, seconds_between
from ..load import load_with_notice, set_speed
from ..models.bev.grid import BEVGrid
from ..models.bev.records import THRESHOLD
from ..models.classifier import Classifier
from ..models.fusion.navigation import COMMANDS
from ..models.registry import BEVDetector, WaypointPlanner
from ..models.vlm.routes import RouteFollower
from ..vit.model import ViT
from ..vit.speed import cpu
from ..vit.speed.modes import bound_to_grid
from ..viz.canvas import draw_boxes_2d
from ..viz.recording import Recording, open_recording
from ..viz.sheets import detection_sheet
from ..viz.video import write_video
from . import options

VERSION = 1
JSON_NAME = "predictions.json"
_REPAYS_COMPILING = 8  # frames, from which OpenVINO is the quicker engine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        type=lambda text: Path(text).expanduser(),
        help=f"an image or a folder of them; for a BEV model, {options.FRAME_HELP}",
    )
    parser.add_argument("--config", help="the config in the training run's work folder")
    parser.add_argument(
        "--checkpoint", help="its checkpoint, or a head file (default for generated scenes: the demo's head)"
    )
    parser.add_argument(
        "--weights", help="a pretrained classifier (for an image: google/vit-base-patch16-224)"
    )
    parser.add_argument(
        "-o", "--output", type=Path, default="predictions", help="the folder to write (%(default)s)"
    )
    parser.add_argument(
        "--threshold", type=options.fraction, default=THRESHOLD, help="the lowest score kept (%(default)s)"
    )
    parser.add_argument("--command", dest="turn", choices=COMMANDS, help="also plan a path for this command")
    parser.add_argument("--limit", type=options.positive, help="stop after this many images or frames")
    parser.add_argument("--rerun", action="store_true", help="for frames: also write a Rerun recording")
    options.add_speed(parser, None)
    options.add_engine(parser, None)
    options.add_frame(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    _check_folder(args.output)
    model, notice = _load_model(args)
    if (args.checkpoint or not isinstance(model, BEVDetector)) and isinstance(model, WaypointPlanner) != bool(
        args.turn
    ):
        raise InputError("A planner needs --command left, right or straight, and no other model takes it.")
    if isinstance(model, RouteFollower):
        raise InputError(
            f"{args.checkpoint} follows routes, which predict has none of. Open it with load_model."
        )
    model = model.to(args.device)
    vits = set_speed(model, args.checkpoint, args.speed)
    if not vits and (args.speed or args.engine):
        raise InputError("--speed and --engine are for a ViT, and this model has none. Leave them out.")
    for vit in vits:
        vit.engine = args.engine or vit.engine
    on_frames = isinstance(model, BEVDetector | WaypointPlanner)
    result: dict[str, Any] = {"version": VERSION} | (
        _on_frames(model, vits, notice, args) if on_frames else _on_images(model, args)
    )
    result["encoder"] = encoder = "" if is_token_folder(args.path) else "; ".join(map(_describe, vits))
    verb = "Replaced" if (args.output / JSON_NAME).exists() else "Wrote"
    write_json(args.output / JSON_NAME, result)
    labelled = [row for row in result.get("images", ()) if "labels" in row]
    for row in labelled:
        print(
            row["image"], *(f"  {found['score']:6.1%}  {found['label']}" for found in row["labels"]), sep="\n"
        )
    for reason in result.get("skipped", ()):
        print(f"Skipped: {reason}")
    if encoder:
        print(f"The ViT ran at {encoder}.")
    if notice:
        print(notice)
    print(f"{verb} {args.output / JSON_NAME}.")
    if not labelled and (drawn := result.get("picture", args.output)):
        print(f"The results are drawn in {drawn}.")
    picture = Path(result.get("picture") or "")
    for suffix in (".png", ".mp4") if args.rerun else (".png", ".mp4", ".rrd"):
        if suffix != picture.suffix and (other := args.output / f"predictions{suffix}").exists():
            print(f"{other} is from an earlier run.")
    return result


def _describe(vit: ViT) -> str:
    text = f"speed={vit.speed!r} in {vit.engine}"
    if vit.speed == "auto":
        rounds = vit.norm.weight.device.type == "cpu" and cpu.BFLOAT16
        text += ", which here means " + ("bfloat16; --speed exact gives float32" if rounds else "float32")
    return text


def _check_folder(output: Path) -> None:
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file, and -o names the folder to write. Choose another name.")
    if (earlier := output / JSON_NAME).is_file():
        with earlier.open("rb") as file:
            if not re.match(rb'\{\s*"version": \d+,\s*"(images|notice)"', file.read(64)):
                raise InputError(f"{earlier} exists, and predict did not write it. Choose another -o.")


def _load_model(args: argparse.Namespace) -> tuple[Any, str]:
    """The model that the arguments mean, and its notice."""
    if (args.config and not args.checkpoint) or (args.checkpoint and args.weights):
        raise InputError("Give either --checkpoint, with --config for a 2D detector, or --weights.")
    if args.checkpoint:
        return load_with_notice(args.checkpoint, args.config)
    if args.weights or args.path.suffix.lower() in READ_SUFFIXES:
        return Classifier.from_pretrained(*filter(None, [args.weights])), ""
    if not (is_token_folder(args.path) or holds_frames(args.path)):
        raise InputError(
            f"{args.path} holds no nuScenes tables, info file, rig file or KITTI folders. For a folder "
            "of images, choose a model with --config and --checkpoint, or with --weights."
        )
    open_source(args.path, args.split, args.box_layout)  # a fault in the source comes first
    return load_with_notice(options.demo_head(args.path))


def _chosen_images(args: argparse.Namespace, by_class: bool) -> list[Path]:
    if args.frame is not None or args.box_layout or args.rerun:
        raise InputError(
            "--frame, --box-layout and --rerun are for calibrated frames, and this model reads single images."
        )
    if args.split and by_class:
        paths = [Path(path) for path, _ in read_class_folders(args.path, args.split)[1]]
    elif args.split:
        paths = [record.path for record in open_dataset(args.path).split(args.split).records]
    else:
        paths = find_images(args.path) if args.path.is_dir() else [args.path]
    if not paths:
        raise InputError(f"{args.path} and its subfolders hold no images. Give a folder that does.")
    return paths[: args.limit]


def _on_images(model: Any, args: argparse.Namespace) -> dict[str, Any]:
    """An image that cannot be read or run is skipped and listed, unless they all are. So is a picture."""

    def describe(rgb: np.ndarray, path: Path) -> dict[str, Any]:
        if not isinstance(model, Classifier):
            return {"boxes": model(rgb, path, args.threshold)}
        best = model.top_labels(torch.from_numpy(rgb).permute(2, 0, 1))
        return {"labels": [{"label": label, "score": score} for label, score in best]}

    paths, images, skipped = _chosen_images(args, isinstance(model, Classifier)), [], []
    root = Path(
        os.path.commonpath([os.path.abspath(path) for path in (args.path, *(p.parent for p in paths))])
    )
    for path in tqdm(paths, "Predicting", delay=1):
        try:
            found = _run_on(describe, rgb := read_image(path), path)
            images.append({"image": str(path)} | found)
            if "boxes" in found:
                name = os.path.relpath(path, root)
                write_drawing(args.output / f"{name}{BOXES_SUFFIX}", draw_boxes_2d(rgb, found["boxes"]))
        except InputError as error:
            skipped.append(str(error))
    if not images:
        others = f"None of the {len(paths)} images in {args.path} could be used. " if len(paths) > 1 else ""
        raise InputError(f"{others}{skipped[0]}")
    return {"images": images, "skipped": skipped}


def _run_on(describe: Callable[[np.ndarray, Path], dict], rgb: np.ndarray, path: Path) -> dict[str, Any]:
    try:
        return describe(rgb, path)
    except Exception as error:  # the config's own pipeline runs here, and can raise anything
        height, width = rgb.shape[:2]
        raise InputError(
            f"The model cannot run on {path}, which is {width}x{height}. If it is very thin or large, crop "
            f"or pad it. {type(error).__name__}: {' '.join(str(error).split()):.200}"
        ) from error


def _on_frames(model: Any, vits: list[ViT], notice: str, args: argparse.Namespace) -> dict[str, Any]:
    """Boxes from a BEV model, a path from a planner, or both from the demo's. Several frames give a video."""
    records = open_source(args.path, args.split, args.box_layout)
    chosen = range(len(records))[args.frame :][: args.limit or (None if args.frame is None else 1)]
    if not chosen:
        raise InputError(f"{args.path} has {len(records)} frames, so there is no frame {args.frame}.")
    for warning in recording_warnings(records, chosen):
        print(f"Warning: {warning}")
    if len(chosen) >= _REPAYS_COMPILING and args.device == "cpu" and find_spec("openvino"):
        for vit in vits:
            if vit.speed == "auto" and not (args.engine or bound_to_grid(vit.spec)):
                vit.engine = "openvino"
    picture = args.output / ("predictions.png" if len(chosen) == 1 else "predictions.mp4")
    check_output(picture, picture.suffix, args.path, (), args.box_layout)
    stream, frames = model.stream() if isinstance(model, BEVDetector) else None, []
    planner = args.turn and (load_head(DEMO_PLANNER).to(args.device) if stream else model)

    def pictures(recording: Recording | None) -> Iterator[np.ndarray]:
        for index in tqdm(chosen, "Predicting", delay=1):
            record = records[index]
            frame, before = record.load(), predecessor(records, index, record)
            row: dict[str, Any] = {"token": frame.token, "scene": frame.scene, "seconds": frame.seconds}
            row["world_from_ego"] = None if frame.world_from_ego is None else frame.world_from_ego.tolist()
            boxes, vehicles, grid, paths = Boxes.of(), None, BEVGrid(32), {}
            if stream is not None:
                if before is not None and index == chosen[0] and model.temporal:
                    stream(before.load())
                found = stream(frame)
                boxes, vehicles, grid = (
                    found.boxes[found.boxes.scores >= args.threshold],
                    found.vehicles,
                    found.grid,
                )
                row["boxes"] = _rows(boxes)
            if planner:
                paths = {args.turn: _plan(planner, args.turn, frame, before)}
                row |= {"command": args.turn, "waypoints": paths[args.turn].tolist()}
            frames.append(row)
            if recording:
                recording.add(index, frame, boxes, grid, vehicles, paths)
            if frame.images:  # stored tokens have none
                yield detection_sheet(
                    frame, boxes, grid, notice or f"{frame.scene}, frame {index}", vehicles, paths
                )

    with (
        open_recording(args.output / "predictions.rrd", notice) if args.rerun else nullcontext() as recording
    ):
        if is_token_folder(args.path):
            return {"notice": notice, "picture": next(pictures(recording), None), "frames": frames}
        if len(chosen) == 1:
            write_drawing(picture, *pictures(recording))
        else:
            write_video(picture, pictures(recording), _usual_gap([records[i] for i in chosen[:20]]))
    return {"notice": notice, "picture": str(picture), "frames": frames}


def _usual_gap(records: list[FrameRecord]) -> float:
    """The seconds from frame to frame, or NaN."""
    gaps = [seconds_between(before, now) for before, now in pairwise(records) if follows(now, before)]
    return float(np.median(gaps or [np.nan]))


def _rows(boxes: Boxes) -> list[dict[str, Any]]:
    return [
        {"label": str(label), "id": int(number), "score": float(score), "centre": box[:3]}
        | ({"velocity": box[7:]} if np.isfinite(box[7:]).all() else {})
        | dict(zip(("length", "width", "height", "yaw"), box[3:7]))
        for box, label, number, score in zip(boxes.values.tolist(), boxes.labels, boxes.ids, boxes.scores)
    ]


@torch.no_grad()
def _plan(planner: WaypointPlanner, command: str, frame: Frame, before: FrameRecord | None) -> np.ndarray:
    state = None
    if before is not None and np.isfinite(seconds := seconds_between(before, frame)):
        state = ego_state(frame.world_from_ego, before.world_from_ego, seconds)
    return planner([frame], [command], [state])[0].cpu().numpy()
