"""Train an mmdet config and its ViT swap on one dataset, and compare them."""

import argparse
from typing import Any

from ..engine.compare import compare
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", help="a ResNet detector: a file, mmdet::FAMILY/NAME.py, or a shipped config"
    )
    parser.add_argument("--data", required=True, help="a COCO, VOC, YOLO or KITTI folder")
    parser.add_argument(
        "--seeds",
        type=options.natural,
        nargs="+",
        default=[1],
        help="how many (1), or two or more seeds by number",
    )
    parser.add_argument("--work-dir", help="where the runs and the report go; the same command resumes there")
    parser.add_argument("--cfg-options", nargs="+", metavar="KEY=VALUE", help="override entries, for both")
    parser.add_argument("--amp", choices=("fp16", "bf16"), help="train both in mixed precision")
    parser.add_argument(
        "--standardize", action="store_true", help="standardise the original's maps, as the ViT's are"
    )
    options.add_weights(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    seeds = list(dict.fromkeys(args.seeds) if len(args.seeds) > 1 else range(max(args.seeds[0], 1)))
    amp = options.AMP_DTYPES.get(args.amp, False)
    result = compare(
        args.config,
        args.data,
        args.work_dir,
        seeds,
        args.weights,
        args.cfg_options or (),
        amp,
        args.standardize,
    )
    print(result["table"])
    print(f"Wrote comparison.md, comparison.json, curves.png and disagreements.jpg in {result['work_dir']}.")
    return result
