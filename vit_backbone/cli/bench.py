"""Time our six-camera forward pass beside timm and transformers."""

import argparse
from typing import Any

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", help=f"{options.FRAME_HELP} (default: a generated scene)")
    parser.add_argument("--repeats", type=options.positive, default=5, help="timed rounds (%(default)s)")
    options.add_size(parser, "256x704")
    options.add_frame(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..jobs.bench import run_bench
    from ..jobs.demo import generated_frames

    frame = options.frame(args) if args.path else generated_frames(0)[0]
    result = run_bench(frame, args.size, args.repeats, args.device)
    print(f"{result['shape']} in float32 on {result['device']}, {result['threads']} threads")
    print(f"{'':<13} {'median s':>9} {'min':>7} {'max':>7} {'time / ours':>12} {'max difference':>15}")
    for name, row in result["results"].items():
        times = f"{row['median']:9.3f} {row['min']:7.3f} {row['max']:7.3f}"
        print(f"{name:<13} {times} {row['time_ratio']:12.2f} {row['max_difference']:15.1e}")
    return result
