"""Arguments that several commands share."""

import argparse
import re

from ..weights.pretrained import DEFAULT_WEIGHTS


def image_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)[xX]([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} must be HEIGHTxWIDTH, such as 448x798")
    return int(match[1]), int(match[2])


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number from 1")
    return int(text)


def add_weights(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", default=DEFAULT_WEIGHTS, help="hub name, folder or file (%(default)s)")


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", help="a dataset folder, in place of the config's")
    parser.add_argument("--work-dir", help="where logs and checkpoints go (work_dirs/CONFIG)")
    parser.add_argument("--cfg-options", nargs="+", metavar="KEY=VALUE", help="override config entries")
    parser.add_argument("--launcher", choices=("none", "pytorch"), help="optional: torchrun is detected")
