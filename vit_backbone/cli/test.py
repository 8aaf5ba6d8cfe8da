"""Score a checkpoint on a config's test data."""

import argparse
from typing import Any

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config")
    parser.add_argument("checkpoint")
    parser.add_argument(
        "--tta", action="store_true", help="merge a 2D detector's results over mirrored or scaled views"
    )
    options.add_run(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..engine import configs, running

    cfg = configs.load_config(args.config, args.cfg_options)
    return running.test(cfg, args.checkpoint, args.work_dir, args.data, args.tta, args.box_layout)
