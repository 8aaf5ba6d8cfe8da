"""Write a ViT config that inherits a ResNet config."""

import argparse
from typing import Any

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a file, or mmdet::FAMILY/NAME.py")
    parser.add_argument("-o", "--output", required=True, help="the config to write")
    options.add_weights(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..openmmlab.swap import swap

    changes = swap(args.config, args.output, args.weights)
    print(*(f"- {change}" for change in changes), sep="\n")
    print(f"Wrote {args.output}. Train it with: vit-backbone train {args.output}")
    return {"output": args.output, "changes": changes}
