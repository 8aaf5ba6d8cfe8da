"""Time the encoder on six cameras beside the stock model and ResNet-50, each at its best."""

import argparse
from pathlib import Path
from typing import Any

from . import options

_COLUMNS = {
    "median s": lambda row: f"{row['median']:.4g}",
    "min": lambda row: f"{min(row['seconds']):.4g}",
    "max": lambda row: f"{max(row['seconds']):.4g}",
    "speed-up": lambda row: f"{row['speedup']:.2f}",
    "peak MB": lambda row: "" if row["peak_bytes"] is None else f"{row['peak_bytes'] / 1e6:.0f}",
    "of limit": lambda row: f"{row['matmul_share']:.0%}" if "matmul_share" in row else "",
    "cosine": lambda row: f"{row['cosine']:.4f}" if "cosine" in row else "",
    "5th pct": lambda row: f"{row['cosine_5th']:.3f}" if "cosine" in row else "",
    "max diff": lambda row: f"{row['max_difference']:.1e}" if "cosine" in row else "",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", help=f"{options.FRAME_HELP} (default: a generated scene)")
    parser.add_argument(
        "--size",
        type=options.image_size,
        nargs="+",
        default=[(256, 704)],
        help="HEIGHTxWIDTH of each image, one or more (256x704; the docs add 448x798 and 900x1600)",
    )
    parser.add_argument("--repeats", type=options.positive, default=5, help="timed rounds (%(default)s)")
    parser.add_argument("--only", nargs="+", default=(), metavar="NAME", help="the rows to run beside exact")
    parser.add_argument("--train", action="store_true", help="time a training step")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    parser.add_argument(
        "--calibration", type=Path, help="a folder of other photographs, for NNCF (default: blood smears)"
    )
    options.add_frame(parser)
    options.add_device(parser)


def _print(result: dict[str, Any]) -> None:
    print(
        f"{result['shape']} in {result['dtype']} on {result['processor']}, {result['threads']} threads. "
        f"The matrix-multiply limit is {result['matmul_rate'] / 1e9:.0f} GFLOP/s. "
        f"Speed-ups are over {result['baseline']}."
    )
    print(f"{'':<32}", *(f"{title:>8}" for title in _COLUMNS))
    for name, row in result["results"].items():
        print(f"{name:<32}", *(f"{cell(row):>8}" for cell in _COLUMNS.values()))
    for name, reason in result["skipped"].items():
        print(f"{name} was skipped: {reason}")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..datasets.scenes.example import generated_frames
    from ..evaluation.bench import run_bench

    frame, runs = options.frame(args) if args.path else generated_frames(0)[0], []
    for size in args.size:
        setting = args.repeats, args.device, args.dtype, args.only, args.train, args.calibration
        runs.append(run_bench(frame, size, *setting))
        _print(runs[-1])
    return {"runs": runs}
