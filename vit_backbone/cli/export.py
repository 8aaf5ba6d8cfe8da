"""Write the backbone, or a whole BEV model, as ONNX, and check the file in ONNX Runtime."""

import argparse
from functools import partial
from typing import Any

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", help=f"for a BEV model, its rig: {options.FRAME_HELP}")
    parser.add_argument("-o", "--output", default="model.onnx", help="the file to write (%(default)s)")
    options.add_weights(parser)
    parser.add_argument("--config", help="the config in a BEV training run's work folder")
    parser.add_argument("--checkpoint", help="its checkpoint (default: the demo's head)")
    options.add_frame(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..jobs.export_choice import export_chosen

    frame = partial(options.frame, args) if args.path else None
    result, notice = export_chosen(args.weights, args.config, args.checkpoint, frame, args.output)
    if notice:
        print(notice)
    for side in ("inputs", "outputs"):
        print(f"{side}: " + ", ".join(f"{name} {shape}" for name, shape in result[side].items()))
    print(f"Wrote {args.output}. ONNX Runtime agrees with torch within {result['max_difference']:.1e}.")
    return result
