"""Write a ViT, a whole 2D detector or a whole BEV model as ONNX, and check the file."""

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
    parser.add_argument(
        "path",
        nargs="?",
        help="for a 2D detector, an image of the size that the file is to take (default: one of its test "
        f"data); for a BEV model, its rig: {options.FRAME_HELP}",
    )
    parser.add_argument("-o", "--output", default="model.onnx", help="the file to write (%(default)s)")
    options.add_weights(parser)
    parser.add_argument("--config", help="the config in a training run's work folder")
    parser.add_argument(
        "--checkpoint",
        help="its checkpoint, or a head file (for generated scenes, by default the demo's head)",
    )
    parser.add_argument(
        "--maps", action="store_true", help="write only a swapped model's backbone and neck, for any size"
    )
    parser.add_argument(
        "--calibration-input",
        action="store_true",
        help="make a BEV graph take the calibration with each frame",
    )
    options.add_frame(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    _check_arguments(args)
    result, notice = _export(args)
    if notice:
        print(notice)
    for side in ("inputs", "outputs"):
        print(f"{side}: " + ", ".join(f"{name} {shape}" for name, shape in result[side].items()))
    if "image" in result:
        print(
            f"Wrote {args.output}, for images of that size. On {result['image']} and its mirror image, ONNX "
            f"Runtime gives {result['matched']} of predict's {result['boxes']} boxes.\n"
            "For images of another shape, such as landscape beside portrait, run export with one of them."
        )
    else:
        print(f"Wrote {args.output}. ONNX Runtime agrees with torch within {result['max_difference']:.1e}.")
    if "box_difference" in result and result["boxes"]:
        print(
            f"It gives the best {result['boxes']} boxes of `predict --speed exact` within "
            f"{result['box_difference']:.1e} m."
        )
    obstacles = "; ".join(result["tensorrt_obstacles"]) or "nothing in it"
    print(f"The operator list of {RELEASE} rules out: {obstacles}. TensorRT itself was not run.")
    return result


def _check_arguments(args: argparse.Namespace) -> None:
    if args.config and not args.checkpoint:
        raise InputError("A trained model needs both --config and --checkpoint. For a ViT, use --weights.")
    if args.calibration_input and not args.path:
        raise InputError("--calibration-input is for a BEV model, which needs a frame of its rig.")
    if args.maps and (args.path or not args.config):
        raise InputError("--maps takes a swapped model's --config and --checkpoint, and no image or frame.")
    if (args.path or args.checkpoint) and args.weights != DEFAULT_WEIGHTS:
        raise InputError("A trained model brings its own ViT. Leave out --weights.")


def _export(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    """Returns the report, and any notice."""
    if not (args.path or args.checkpoint):
        return export_backbone(ViT.from_pretrained(args.weights), args.output), ""
    if not args.path:
        return _export_run(args)
    model, notice = load_with_notice(args.checkpoint or options.demo_head(args.path), args.config)
    if isinstance(model, BEVDetector):
        return export_bev(model, options.frame(args), args.output, args.calibration_input, notice), notice
    from ..engine import deploy, inference

    if not isinstance(model, inference.ImageDetector):
        raise InputError(
            f"{args.checkpoint} holds no 2D detector or BEV model. For its ViT alone, give it as --weights."
        )
    if args.calibration_input or args.frame is not None or args.split or args.box_layout:
        raise InputError(
            "--calibration-input, --frame, --split and --box-layout are for BEV models. Leave them out."
        )
    return deploy.export_detector(model, deploy.images_at(args.path), args.output, notice), notice


def _export_run(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    """With no image or frame given. Of mmseg's and mmdet3d's models, only the maps are exported."""
    from ..engine import configs, deploy, inference, kinds, loading

    checkpoint = loading.open_trained(args.checkpoint)
    cfg = configs.load_config(args.config) if args.config else kinds.config_in(checkpoint)
    if (kind := kinds.adopt_to_predict(cfg, checkpoint)) is kinds.BEV:
        raise InputError(
            f"{args.checkpoint} is a BEV model, so it needs a frame of its rig: export FRAME ..."
        )
    if kind not in (kinds.DETECTOR, kinds.OTHER_LIBRARY):
        raise InputError(
            f"A {kind.name} cannot be exported. For its ViT alone, use --weights {args.checkpoint}."
        )
    if args.maps or kind is kinds.OTHER_LIBRARY:
        return export_maps(*inference.load_backbone_and_neck(cfg, checkpoint), args.output), ""
    detector, notice = kind.load(cfg, checkpoint), checkpoint.notice
    return deploy.export_detector(detector, deploy.images_of_test_data(cfg), args.output, notice), notice
