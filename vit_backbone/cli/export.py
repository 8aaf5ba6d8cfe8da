"""Write the backbone, or a whole BEV model, as ONNX, and check the file in ONNX Runtime."""

import argparse
from typing import Any

from ..errors import InputError
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", help=f"for a BEV model, its rig: {options.FRAME_HELP}")
    parser.add_argument("-o", "--output", default="model.onnx", help="the file to write (%(default)s)")
    options.add_weights(parser)
    parser.add_argument("--config", help="the config in a BEV training run's work folder")
    parser.add_argument("--checkpoint", help="its checkpoint (default: the demo's head)")
    options.add_frame(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from ..jobs.export import export_backbone, export_bev
    from ..models.vit import DEFAULT_WEIGHTS, ViT
    from ..trained import DEMO_NOTICE, load_head

    if bool(args.config) != bool(args.checkpoint) or (args.config and not args.path):
        raise InputError(
            "A BEV model needs a frame of its rig, --config and --checkpoint. For a ViT, use --weights."
        )
    if not args.path:
        result = export_backbone(ViT.from_pretrained(args.weights), args.output)
    elif args.weights != DEFAULT_WEIGHTS:
        raise InputError("A BEV model brings its own ViT. Leave out either --weights or the frame.")
    elif args.config:
        from ..openmmlab import configs, inference

        cfg = configs.load_config(args.config)
        if cfg.model.type != "BEVDetector":
            raise InputError(f"{args.config} is no BEV model. For its ViT, use --weights {args.checkpoint}.")
        model: Any = inference.load_frame_model(cfg, args.checkpoint)
        result = export_bev(model, options.frame(args), args.output)
    else:
        result = export_bev(load_head(), options.frame(args), args.output)
        print(DEMO_NOTICE)
    for side in ("inputs", "outputs"):
        print(f"{side}: " + ", ".join(f"{name} {shape}" for name, shape in result[side].items()))
    print(f"Wrote {args.output}. ONNX Runtime agrees with torch within {result['max_difference']:.1e}.")
    return result
