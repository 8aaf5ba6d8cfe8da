"""Write a ViT, a detector's backbone and neck, or a whole BEV model as ONNX, and check the file."""

import argparse
from typing import Any

from ..errors import InputError
from ..formats.onnx import export_backbone, export_bev, export_maps
from ..formats.onnx.tensorrt import RELEASE
from ..load import load_with_notice
from ..models.registry import BEVDetector
from ..vit.model import DEFAULT_WEIGHTS, ViT
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", help=f"for a BEV model, its rig: {options.FRAME_HELP}")
    parser.add_argument("-o", "--output", default="model.onnx", help="the file to write (%(default)s)")
    options.add_weights(parser)
    parser.add_argument("--config", help="the config in a training run's work folder")
    parser.add_argument(
        "--checkpoint",
        help="its checkpoint, or a head file (for generated scenes, by default the demo's head)",
    )
    parser.add_argument(
        "--calibration-input",
        action="store_true",
        help="make a BEV graph take the calibration with each frame",
    )
    options.add_frame(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    result, notice = _export(args)
    if notice:
        print(notice)
    for side in ("inputs", "outputs"):
        print(f"{side}: " + ", ".join(f"{name} {shape}" for name, shape in result[side].items()))
    print(f"Wrote {args.output}. ONNX Runtime agrees with torch within {result['max_difference']:.1e}.")
    obstacles = "; ".join(result["tensorrt_obstacles"]) or "nothing in it"
    print(f"The operator list of {RELEASE} rules out: {obstacles}. TensorRT itself was not run.")
    return result


def _export(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    """A ViT, a 2D detector's maps, or with a frame a BEV model. Returns the report, and any notice."""
    if args.config and not args.checkpoint:
        raise InputError("A trained model needs both --config and --checkpoint. For a ViT, use --weights.")
    if args.calibration_input and not args.path:
        raise InputError("--calibration-input is for a BEV model, which needs a frame of its rig.")
    if not (args.path or args.checkpoint):
        return export_backbone(ViT.from_pretrained(args.weights), args.output), ""
    if args.weights != DEFAULT_WEIGHTS:
        raise InputError("A trained model brings its own ViT. Leave out --weights.")
    if not args.path:
        return _export_detector(args), ""
    model, notice = load_with_notice(args.checkpoint or options.demo_head(args.path), args.config)
    if not isinstance(model, BEVDetector):
        raise InputError(f"{args.checkpoint} holds no BEV model. For a 2D detector, leave out the frame.")
    return export_bev(model, options.frame(args), args.output, args.calibration_input, notice), notice


def _export_detector(args: argparse.Namespace) -> dict[str, Any]:
    from ..engine import configs, inference, kinds, loading

    checkpoint = loading.open_trained(args.checkpoint)
    cfg = configs.load_config(args.config) if args.config else kinds.config_in(checkpoint)
    if (kind := kinds.adopt(cfg, checkpoint)) is kinds.BEV:
        raise InputError(
            f"{args.checkpoint} is a BEV model, so it needs a frame of its rig: export FRAME ..."
        )
    if kind not in (kinds.DETECTOR, kinds.OTHER_LIBRARY):
        raise InputError(
            f"A {kind.name} cannot be exported. For its ViT alone, use --weights {args.checkpoint}."
        )
    return export_maps(*inference.load_backbone_and_neck(cfg, checkpoint), args.output)
