"""Draw and save 2D boxes for images, or 3D boxes and a planned path for calibrated frames."""

import argparse
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..fusion.navigation import COMMANDS
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help=f"an image or a folder of them; for a BEV model, {options.FRAME_HELP}")
    parser.add_argument("--config", help="the config in the training run's work folder")
    parser.add_argument("--checkpoint", help="its checkpoint (default for frames: the demo's head)")
    parser.add_argument("-o", "--output", default="predictions", help="the folder to write (%(default)s)")
    parser.add_argument("--threshold", type=float, default=0.3, help="the lowest score kept (%(default)s)")
    parser.add_argument("--command", dest="turn", choices=COMMANDS, help="also plan a path for this command")
    parser.add_argument("--limit", type=options.positive, help="stop after this many frames")
    options.add_frame(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..data.frames import open_frames
    from ..data.images import SUFFIXES
    from ..jobs import predict
    from ..openmmlab import configs, inference, running
    from ..trained import DEMO_NOTICE, DEMO_PLANNER, load_head

    source, output = Path(args.path), Path(args.output)
    if bool(args.config) != bool(args.checkpoint) or (source.suffix.lower() in SUFFIXES and not args.config):
        raise InputError("Give both --config and --checkpoint, from a training run's work folder.")
    cfg = configs.load_config(args.config) if args.config else None
    plans = cfg is not None and cfg.model.type == "WaypointPlanner"
    if cfg is not None and plans != bool(args.turn):
        raise InputError("A planner needs --command left, right or straight, and no other model takes it.")
    if cfg is not None and cfg.model.type not in running.FRAME_MODELS:
        detector = inference.ImageDetector(cfg, args.checkpoint, args.device)
        result = predict.predict_images(detector, source, output, args.threshold)
        print(*(f"Skipped: {reason}\n" for reason in result["skipped"]), sep="", end="")
    else:
        records = open_frames(source, split=args.split, box_layout=args.box_layout)
        chosen = range(len(records))[args.frame :][: args.limit or (None if args.frame is None else 1)]
        if not chosen:
            raise InputError(f"{source} has {len(records)} frames, so there is no frame {args.frame}.")
        own: Any = inference.load_frame_model(cfg, args.checkpoint) if cfg else None
        model = None if plans else (own or load_head()).to(args.device)
        planner = ((own or load_head(DEMO_PLANNER)).to(args.device), args.turn) if args.turn else None
        notice = "" if cfg else DEMO_NOTICE
        result = predict.predict_frames(model, planner, records, chosen, output, args.threshold, notice)
        print(notice, end="\n" if notice else "")
    print(f"Wrote {output / predict.JSON_NAME} and the pictures beside it.")
    return result
