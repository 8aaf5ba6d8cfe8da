"""Train a config with mmengine."""

import argparse
from typing import Any

from ..errors import InputError
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help="a file, mmdet::FAMILY/NAME.py, or a shipped config")
    parser.add_argument("--resume", nargs="?", const="auto", help="from this checkpoint, or the latest")
    parser.add_argument(
        "--amp",
        nargs="?",
        const="fp16",
        metavar="fp16|bf16",
        help="mixed precision: fp16 (the default) needs a GPU",
    )
    options.add_run(parser)
    parser.add_argument("--val-data", help="a second source of frames, to score a BEV model or a planner on")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..engine import configs, running

    if args.config is None and args.amp not in (None, *options.AMP_DTYPES):  # as in `train --amp CONFIG`
        args.config, args.amp = args.amp, "fp16"
    if args.config is None:
        raise InputError("Give the config to train.")
    if args.amp not in (None, *options.AMP_DTYPES):
        raise InputError(f"--amp takes fp16 or bf16, not {args.amp!r}.")
    cfg = configs.load_config(args.config, args.cfg_options)
    runner = running.train(
        cfg,
        args.work_dir,
        args.data,
        args.resume,
        options.AMP_DTYPES.get(args.amp, False),
        args.val_data,
        args.box_layout,
    )
    if runner.earlier_run:
        print(f"What the work folder held before this run is now in {runner.earlier_run}.")
    if runner.saved_config:
        print(f"Give test and predict the config {runner.saved_config}.")
    return {
        "work_dir": runner.work_dir,
        "iterations": runner.iter,
        "config": runner.saved_config and str(runner.saved_config),
        "earlier_run": runner.earlier_run and str(runner.earlier_run),
    }
