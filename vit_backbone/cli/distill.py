"""Fine-tune the ViT on your unlabelled images, so that a smaller token budget keeps its tokens."""

import argparse
from pathlib import Path
from typing import Any

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a folder of images; its subfolders count too")
    parser.add_argument("-o", "--output", default="distilled", help="the folder to write (%(default)s)")
    parser.add_argument("--steps", type=options.positive, default=200, help="of one image each (%(default)s)")
    options.add_speed(parser, "0.5")
    options.add_weights(parser)
    options.add_size(parser, "448x798")
    options.add_device(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..jobs.distill import distill

    result = distill(args.path, args.weights, args.speed, args.size, args.steps, args.output, args.device)
    print(
        "Mean cosine on {held_out} held-out images: {before:.3f} before, {after:.3f} after.".format(**result)
    )
    print(
        f"Wrote {args.output}. Load it with speed={args.speed!r}."
        if result["ok"]
        else "No gain, so nothing was written."
    )
    return result
