"""Train a config with mmengine."""

import argparse
from typing import Any

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a file, mmdet::FAMILY/NAME.py, or a shipped config")
    parser.add_argument("--resume", nargs="?", const="auto", help="from this checkpoint, or the latest")
    parser.add_argument("--amp", action="store_true", help="mixed precision, on a GPU")
    options.add_run(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..openmmlab import configs, running

    cfg = configs.load_config(args.config, args.cfg_options)
    runner = running.train(cfg, args.work_dir, args.data, args.resume, args.amp)
    return {"work_dir": runner.work_dir, "iterations": runner.iter}
