"""Save a frame's patch tokens and calibration as safetensors."""

import argparse
from typing import Any

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help=options.FRAME_HELP)
    parser.add_argument(
        "-o", "--output", default="tokens.safetensors", help="the file to write (%(default)s)"
    )
    options.add_weights(parser)
    options.add_speed(parser)
    options.add_size(parser, "448x798")
    options.add_frame(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..jobs.tokens import save_tokens

    shapes = save_tokens(options.frame(args), args.weights, args.size, args.output, args.device, args.speed)
    print(f"Wrote {args.output}: " + ", ".join(f"{name} {shape}" for name, shape in shapes.items()))
    return {"output": args.output, "shapes": shapes}
