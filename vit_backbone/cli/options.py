"""Arguments that several commands share."""

import argparse
import re
from pathlib import Path

import torch

from ..datasets.frames import load_frame
from ..datasets.frames.infos import BOX_LAYOUTS
from ..errors import InputError
from ..geometry.frame import Frame
from ..vit.model import DEFAULT_WEIGHTS
from ..vit.speed.modes import NAMED_SPEEDS
from ..vit.speed.openvino.engine import ENGINES

MAX_SIDE = 4096
AMP_DTYPES = {"fp16": "float16", "float16": "float16", "bf16": "bfloat16", "bfloat16": "bfloat16"}
FRAME_HELP = "an info file, a nuScenes or KITTI root, or a rig file"


def image_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)[xX]([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} must be HEIGHTxWIDTH, such as 448x798")
    if max(int(match[1]), int(match[2])) > MAX_SIDE:
        raise argparse.ArgumentTypeError(f"{text} is past the limit of {MAX_SIDE} pixels a side")
    return int(match[1]), int(match[2])


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number from 1")
    return int(text)


def natural(text: str) -> int:
    return 0 if text == "0" else positive(text)


def add_weights(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", default=DEFAULT_WEIGHTS, help="hub name, folder or file (%(default)s)")


def _speed(text: str) -> str | float:
    if text in NAMED_SPEEDS:
        return text
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} must be exact, auto, near, fast or a number") from None


def add_speed(parser: argparse.ArgumentParser, default: str | None = "exact") -> None:
    usual = default or "auto for real_vit-s, else the model's own"
    text = f"exact, auto, near, fast, or the share or number of tokens to keep ({usual})"
    parser.add_argument("--speed", type=_speed, default=default, help=text)


def add_engine(parser: argparse.ArgumentParser, default: str | None = "torch") -> None:
    text = f"what runs the ViT ({default or 'its own; openvino for 8 frames or more at auto'})"
    parser.add_argument("--engine", choices=ENGINES, default=default, help=text)


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", help="a dataset folder, in place of the config's")
    parser.add_argument("--box-layout", choices=BOX_LAYOUTS, help="what wrote an older info file")
    parser.add_argument("--work-dir", help="where logs and checkpoints go (work_dirs/CONFIG)")
    parser.add_argument("--cfg-options", nargs="+", metavar="KEY=VALUE", help="override config entries")
    parser.add_argument("--launcher", choices=("none", "pytorch"), help="optional: torchrun is detected")


def add_frame(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--frame", type=int, help="which frame, counted from 0")
    parser.add_argument("--split", help="one of the source's splits, such as val")
    parser.add_argument("--box-layout", choices=BOX_LAYOUTS, help="what wrote an older info file")


def frame(args: argparse.Namespace) -> Frame:
    return load_frame(args.path, args.frame or 0, split=args.split, box_layout=args.box_layout)


def is_generated(path: str | Path) -> bool:
    source = Path(path).expanduser()
    return any((folder / "generated.json").is_file() for folder in (source, *source.glob("v1.0-*")))


def demo_head(path: str | Path) -> Path:
    """The head for a source of frames, when the user names none."""
    from ..formats.heads import DEMO_HEAD

    if not is_generated(path):
        raise InputError(
            f"{path} holds no generated scenes, and the demo's heads know only those. Name a model with "
            "--checkpoint: real_vit-s, which is for non-commercial use only, or "
            f"one of your own. To run the demo's anyway, name {DEMO_HEAD}, or the planner beside it."
        )
    return DEMO_HEAD


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} must be from 0 to 1, as 0.3 is for 30%")
    return float(text)


def add_size(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--size", type=image_size, default=default, help="HEIGHTxWIDTH of each image (%(default)s)"
    )


def _device(text: str) -> str:
    try:
        torch.zeros(1, device=text)
    except (RuntimeError, AssertionError) as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not available here; use cpu") from error
    return text


def add_device(parser: argparse.ArgumentParser) -> None:
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", type=_device, default=default, help="a torch device (%(default)s)")
