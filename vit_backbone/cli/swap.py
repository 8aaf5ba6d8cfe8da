"""Write a config that inherits yours, with a ViT in place of its image backbone."""

import argparse
from typing import Any

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a file, or mmdet::FAMILY/NAME.py; also mmseg:: and mmdet3d::")
    parser.add_argument("-o", "--output", required=True, help="the config to write")
    options.add_weights(parser)
    parser.add_argument("--keep-heads", action="store_true", help="keep a trained model's neck and heads")
    parser.add_argument("--checkpoint", help="that model (default: the config's load_from)")
    parser.add_argument(
        "--no-conv-branch", action="store_true", help="the ViT alone, with no ResNet-18 beside it"
    )


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..engine.swap import swap

    changes = swap(
        args.config,
        args.output,
        args.weights,
        conv_branch=not args.no_conv_branch,
        keep_heads=args.keep_heads,
        checkpoint=args.checkpoint,
    )
    print(*(f"- {change}" for change in changes), sep="\n")
    print(f"Wrote {args.output}. Train it with: vit-backbone train {args.output} [--data YOUR_FOLDER]")
    return {"output": args.output, "changes": changes}
