"""Ask a vision-language model a question about a frame's cameras."""

import argparse
from typing import Any

from ..models.vlm.model import DEFAULT_VLM, CameraVLM
from ..models.vlm.tower import SPEEDS
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help=options.FRAME_HELP)
    parser.add_argument("question", help="in quotes")
    parser.add_argument("--options", nargs="+", help="print the probability of each of these answers")
    parser.add_argument("--cameras", nargs="+", help="the cameras to show, by name (all)")
    parser.add_argument("--max-tokens", type=options.positive, default=64, help="of the answer (%(default)s)")
    parser.add_argument("--weights", default=DEFAULT_VLM, help="hub name or folder (%(default)s)")
    parser.add_argument("--speed", choices=SPEEDS, default="fast", help="from exact to quick (%(default)s)")
    options.add_engine(parser)
    options.add_frame(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    frame = options.frame(args)
    frame = frame.select(args.cameras) if args.cameras else frame
    vlm = CameraVLM.from_pretrained(args.weights, speed=args.speed, engine=args.engine).to(args.device)
    if not args.options:
        (answer,) = vlm.answer([frame], args.question, max_tokens=args.max_tokens)
        print(answer)
        return {"answer": answer}
    shares = dict(zip(args.options, vlm.choose([frame], args.question, args.options)[0].tolist()))
    print("\n".join(f"{share:.2f}  {option}" for option, share in shares.items()))
    return {"answer": max(shares, key=shares.__getitem__), "probabilities": shares}
