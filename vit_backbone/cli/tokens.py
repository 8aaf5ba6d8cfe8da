"""Save the patch tokens and calibration of a frame, or of a whole source."""

import argparse
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..formats.token_file import save_tokens
from ..formats.token_folder import is_token_folder, read_index
from ..formats.token_writer import Recipe, save_token_folder
from ..vit.model import DEFAULT_WEIGHTS, ViT
from . import options

_SIZE = "448x798"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help=options.FRAME_HELP)
    parser.add_argument(
        "-o",
        "--output",
        default="tokens.safetensors",
        help="the file to write (%(default)s); with --all, a folder (tokens)",
    )
    options.add_weights(parser)
    options.add_speed(parser)
    options.add_engine(parser)
    options.add_size(parser, _SIZE)
    parser.add_argument(
        "--keep-aspect",
        action=argparse.BooleanOptionalAction,
        help="fit images inside --size (the default), or stretch them to it",
    )
    parser.add_argument(
        "--all", action="store_true", help="every frame, into a folder; run it again to resume"
    )
    parser.add_argument("--blocks", type=int, nargs="+", help="with --all: the blocks to store (the last)")
    parser.add_argument("--config", help="with --all: store what this BEV or planning config's model reads")
    options.add_frame(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    return _write_folder(args) if args.all else _write_file(args)


def _write_file(args: argparse.Namespace) -> dict[str, Any]:
    if args.blocks or args.config:
        raise InputError("--blocks and --config are for a folder of tokens. Add --all.")
    frame = options.frame(args)
    shapes = save_tokens(
        frame,
        args.weights,
        args.size,
        args.output,
        args.device,
        args.speed,
        args.keep_aspect is not False,
        args.engine,
    )
    print(f"Wrote {args.output}: " + ", ".join(f"{name} {shape}" for name, shape in shapes.items()))
    return {"output": args.output, "shapes": shapes}


def _write_folder(args: argparse.Namespace) -> dict[str, Any]:
    if args.frame is not None:
        raise InputError("--all writes every frame. Leave out either it or --frame.")
    folder = Path("tokens" if args.output == args.usual_output else args.output).expanduser()
    if not args.config:
        stretched_so_far = is_token_folder(folder) and read_index(folder).get("resize") == "stretch"
        keeps_aspect = not stretched_so_far if args.keep_aspect is None else args.keep_aspect
        vit, resize = (
            ViT.from_pretrained(args.weights, speed=args.speed),
            "keep_aspect" if keeps_aspect else "stretch",
        )
        recipe = Recipe(vit, args.weights, args.blocks or (-1,), args.size, resize)
    elif (
        (args.weights, args.speed, args.size) != (DEFAULT_WEIGHTS, "exact", options.image_size(_SIZE))
        or args.blocks
        or args.keep_aspect is not None
    ):
        raise InputError(
            "--config gives the weights, the speed, the blocks and the size. Leave those flags out."
        )
    else:
        from ..engine.configs import load_config
        from ..engine.inference import frame_model_input

        features, weights, size = frame_model_input(load_config(args.config))
        recipe = Recipe(features.vit.eval(), weights, features.blocks, size, "fit")
    if args.engine != "torch":
        recipe.vit.engine = args.engine
    recipe.vit.to(args.device)
    result = save_token_folder(args.path, folder, recipe, args.split, args.box_layout)
    print(f"{folder} holds the tokens of {result['frames']} frames, {result['written']} of them new.")
    return result
