"""Write one offline page that shows what the ViT does with an image or a frame."""

import argparse
from pathlib import Path
from typing import Any

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", nargs="?", help=f"an image, {options.FRAME_HELP} (default: a generated scene)"
    )
    parser.add_argument("-o", "--output", type=Path, default="explore.html", help="the page (%(default)s)")
    parser.add_argument(
        "--plots", type=Path, metavar="FOLDER", help="also write the three plots as PNG files"
    )
    parser.add_argument("--checkpoint", help="a BEV model, to show what each of its boxes rests on")
    parser.add_argument("--config", help="its config, if it has parts of your own")
    options.add_weights(parser)
    options.add_frame(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    import torch

    from ..datasets.images import SUFFIXES, read_image
    from ..datasets.scenes.example import generated_frames
    from ..errors import InputError
    from ..formats.outputs import check_output
    from ..load import load_with_notice
    from ..models.bev.detector import BEVDetector
    from ..viz.explorer.content import explore

    for plot in ("attention_distance", "positions", "filters") if args.plots else ():
        check_output(args.plots / f"{plot}.png", ".png", args.path, (), args.box_layout)
    subject: Any
    if args.path is None:
        subject = generated_frames(0)[0]
    elif Path(args.path).suffix.lower() in SUFFIXES:
        subject = torch.from_numpy(read_image(args.path)).permute(2, 0, 1)
    else:
        subject = options.frame(args)
    name = Path(args.path).resolve().name if args.path else "a generated scene"
    detector, notice = load_with_notice(args.checkpoint, args.config) if args.checkpoint else (None, "")
    if (args.checkpoint or args.config) and (
        not isinstance(detector, BEVDetector) or isinstance(subject, torch.Tensor)
    ):
        raise InputError("--checkpoint must name a BEV model, and that needs a calibrated frame.")
    result = explore(subject, name, args.weights, args.output, args.plots, detector, notice)
    print(f"Wrote {args.output}, {result['bytes'] / 1e6:.1f} MB. Open it in a browser.")
    return result
