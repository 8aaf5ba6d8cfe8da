"""Run one six-camera frame through every stage, and draw it."""

import argparse
from typing import Any

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", help=f"{options.FRAME_HELP} (default: a generated scene)")
    parser.add_argument("-o", "--output", default="demo.png", help="the picture (%(default)s)")
    parser.add_argument("--seed", type=options.natural, default=0, help="picks the generated scene")
    options.add_weights(parser)
    options.add_size(parser, "336x602")
    options.add_frame(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..jobs.demo import run_demo

    stages = []

    def report(row: dict[str, Any]) -> None:
        stages.append(row)
        print(f"{row['stage']:<16} {row['shape']!s:<22} {row['seconds']:6.2f} s  {row['note']}", flush=True)

    run_demo(
        options.frame(args) if args.path else None, args.seed, args.weights, args.size, args.output, report
    )
    return {"stages": stages, "picture": args.output}
