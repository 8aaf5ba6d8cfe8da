"""Predict labels or 2D boxes for images, or 3D boxes and a planned path for calibrated frames."""

import argparse
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..fusion.navigation import COMMANDS
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help=f"an image or a folder of them; for a BEV model, {options.FRAME_HELP}")
    parser.add_argument("--config", help="the config in the training run's work folder")
    parser.add_argument("--checkpoint", help="its checkpoint (default for frames: the demo's head)")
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


def _labels(args: argparse.Namespace, cfg: Any) -> dict[str, Any]:
    from ..jobs.predict import classify_images
    from ..models.classifier import Classifier
    from ..openmmlab.inference import load_classifier

    if cfg is not None:
        model = load_classifier(cfg, args.checkpoint)
    else:
        model = Classifier.from_pretrained(args.weights) if args.weights else Classifier.from_pretrained()
    result = classify_images(model.to(args.device), Path(args.path), args.output)
    for row in result["images"]:
        print(
            row["image"], *(f"\n  {found['score']:6.1%}  {found['label']}" for found in row["labels"]), sep=""
        )
    return result


def _frames(args: argparse.Namespace, cfg: Any) -> dict[str, Any]:
    from ..data.frames import open_frames
    from ..jobs.predict import predict_frames
    from ..openmmlab.inference import load_frame_model
    from ..trained import DEMO_NOTICE, DEMO_PLANNER, load_head

    records = open_frames(args.path, split=args.split, box_layout=args.box_layout)
    chosen = range(len(records))[args.frame :][: args.limit or (None if args.frame is None else 1)]
    if not chosen:
        raise InputError(f"{args.path} has {len(records)} frames, so there is no frame {args.frame}.")
    own: Any = load_frame_model(cfg, args.checkpoint) if cfg else None
    model = None if own and args.turn else (own or load_head()).to(args.device)
    planner = ((own or load_head(DEMO_PLANNER)).to(args.device), args.turn) if args.turn else None
    notice = "" if cfg else DEMO_NOTICE
    result = predict_frames(model, planner, records, chosen, args.output, args.threshold, notice)
    print(notice, end="\n" if notice else "")
    return result


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..data.images import SUFFIXES
    from ..jobs.predict import JSON_NAME, predict_images
    from ..openmmlab import configs, inference, running

    if bool(args.config) != bool(args.checkpoint) or (args.config and args.weights):
        raise InputError(
            "Give both --config and --checkpoint, from a training run's work folder, or --weights."
        )
    cfg = configs.load_config(args.config) if args.config else None
    if cfg is not None:
        kind = cfg.model.type
    else:
        kind = "ViTClassifier" if args.weights or Path(args.path).suffix.lower() in SUFFIXES else None
    if kind is not None and (kind == "WaypointPlanner") != bool(args.turn):
        raise InputError("A planner needs --command left, right or straight, and no other model takes it.")
    if kind is None or kind in running.FRAME_MODELS:
        result = _frames(args, cfg)
    elif kind == "ViTClassifier":
        result = _labels(args, cfg)
    else:
        detector = inference.ImageDetector(cfg, args.checkpoint, args.device)
        result = predict_images(detector, Path(args.path), args.output, args.threshold)
    print(*(f"Skipped: {reason}\n" for reason in result.get("skipped", ())), sep="", end="")
    print(
        f"Wrote {args.output / JSON_NAME}{'' if kind == 'ViTClassifier' else ' and the pictures beside it'}."
    )
    return result
