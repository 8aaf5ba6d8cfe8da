"""Draw and save 2D boxes for images, or 3D boxes for calibrated frames."""

import argparse
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help=f"an image or a folder of them; for a BEV model, {options.FRAME_HELP}")
    parser.add_argument("--config", help="the config in the training run's work folder")
    parser.add_argument("--checkpoint", help="its checkpoint (default for frames: the demo's head)")
    parser.add_argument("-o", "--output", default="predictions", help="the folder to write (%(default)s)")
    parser.add_argument("--threshold", type=float, default=0.3, help="the lowest score kept (%(default)s)")
    parser.add_argument("--limit", type=options.positive, help="stop after this many frames")
    options.add_frame(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..bev.trained import DEMO_NOTICE, load_head
    from ..data.frames import open_frames
    from ..data.images import SUFFIXES
    from ..jobs import predict
    from ..openmmlab import configs, inference

    source, output = Path(args.path), Path(args.output)
    if bool(args.config) != bool(args.checkpoint) or (source.suffix.lower() in SUFFIXES and not args.config):
        raise InputError("Give both --config and --checkpoint, from a training run's work folder.")
    cfg = configs.load_config(args.config) if args.config else None
    if cfg is not None and cfg.model.type != "BEVDetector":
        detector = inference.ImageDetector(cfg, args.checkpoint, args.device)
        result = predict.predict_images(detector, source, output, args.threshold)
        print(*(f"Skipped: {reason}\n" for reason in result["skipped"]), sep="", end="")
    else:
        records = open_frames(source, split=args.split, box_layout=args.box_layout)
        chosen = range(len(records))[args.frame :][: args.limit or (None if args.frame is None else 1)]
        if not chosen:
            raise InputError(f"{source} has {len(records)} frames, so there is no frame {args.frame}.")
        model, notice = (inference.load_bev(cfg, args.checkpoint), "") if cfg else (load_head(), DEMO_NOTICE)
        result = predict.predict_frames(
            model.to(args.device), records, chosen, output, args.threshold, notice
        )
        print(notice, end="\n" if notice else "")
    print(f"Wrote {output / predict.JSON_NAME} and the pictures beside it.")
    return result
