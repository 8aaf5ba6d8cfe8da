"""Generate driving scenes in nuScenes' format."""

import argparse
from typing import Any

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", default="data/scenes", help="the folder (%(default)s)")
    parser.add_argument("--train", type=options.natural, default=160, help="training scenes (%(default)s)")
    parser.add_argument("--val", type=options.natural, default=30, help="validation scenes (%(default)s)")
    parser.add_argument(
        "--frames", type=options.positive, default=3, help="in a scene, at 2 Hz (%(default)s)"
    )
    parser.add_argument("--seed", type=options.natural, default=0)
    options.add_size(parser, "252x448")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..datasets.scenes.write import write_scenes

    write_scenes(args.output, args.train, args.val, args.frames, args.seed, args.size)
    print(
        f"{args.output} holds {args.train} training and {args.val} validation scenes of {args.frames} frames."
    )
    return {"output": args.output, "frames": (args.train + args.val) * args.frames}
