"""Write a ViT, a detector's backbone and neck, or a whole BEV model as ONNX, and check the file."""

import argparse
from functools import partial
from typing import Any

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", help=f"for a BEV model, its rig: {options.FRAME_HELP}")
    parser.add_argument("-o", "--output", default="model.onnx", help="the file to write (%(default)s)")
    options.add_weights(parser)
    parser.add_argument("--config", help="the config in a training run's work folder")
    parser.add_argument(
        "--checkpoint", help="its checkpoint, or a head file (with a frame, by default the demo's head)"
    )
    parser.add_argument(
        "--calibration-input",
        action="store_true",
        help="make a BEV graph take the calibration with each frame",
    )
    options.add_frame(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..jobs.export.choice import export_chosen
    from ..jobs.export.tensorrt import RELEASE

    frame = partial(options.frame, args) if args.path else None
    result, notice = export_chosen(
        args.weights, args.config, args.checkpoint, frame, args.output, args.calibration_input
    )
    if notice:
        print(notice)
    for side in ("inputs", "outputs"):
        print(f"{side}: " + ", ".join(f"{name} {shape}" for name, shape in result[side].items()))
    print(f"Wrote {args.output}. ONNX Runtime agrees with torch within {result['max_difference']:.1e}.")
    obstacles = "; ".join(result["tensorrt_obstacles"]) or "nothing in it"
    print(f"The operator list of {RELEASE} rules out: {obstacles}. TensorRT itself was not run.")
    return result
