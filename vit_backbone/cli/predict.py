"""Predict labels or 2D boxes for images, or 3D boxes and a planned path for calibrated frames."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..fusion.navigation import COMMANDS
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
    from ..jobs.predict import JSON_NAME, Request, predict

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
