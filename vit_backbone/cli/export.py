"""Write a ViT, a detector's backbone and neck, or a whole BEV model as ONNX, and check the file."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

from ..errors import InputError
from ..formats.heads import DEMO_NOTICE, load_head, notice_of
from ..formats.onnx import export_backbone, export_bev, export_maps
from ..formats.onnx.tensorrt import RELEASE
from ..geometry.frame import Frame
from ..load import load_model
from ..models.bev.choice import AnyBEVModel
from ..vit.model import DEFAULT_WEIGHTS, ViT
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", help=f"for a BEV model, its rig: {options.FRAME_HELP}")
    parser.add_argument("-o", "--output", default="model.onnx", help="the file to write (%(default)s)")
    options.add_weights(parser)
    parser.add_argument("--config", help="the config in a training run's work folder")
    parser.add_argument(
        "--checkpoint", help="its checkpoint, or a head file (with a frame, by default the demo's head)"
    )
    parser.add_argument(
        "--calibration-input",
        action="store_true",
        help="make a BEV graph take the calibration with each frame",
    )
    options.add_frame(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    frame = partial(options.frame, args) if args.path else None
    result, notice = export_chosen(
        args.weights, args.config, args.checkpoint, frame, args.output, args.calibration_input
    )
    if notice:
        print(notice)
    for side in ("inputs", "outputs"):
        print(f"{side}: " + ", ".join(f"{name} {shape}" for name, shape in result[side].items()))
    print(f"Wrote {args.output}. ONNX Runtime agrees with torch within {result['max_difference']:.1e}.")
    obstacles = "; ".join(result["tensorrt_obstacles"]) or "nothing in it"
    print(f"The operator list of {RELEASE} rules out: {obstacles}. TensorRT itself was not run.")
    return result


def export_chosen(
    weights: str,
    config: str | None,
    checkpoint: str | None,
    frame: Callable[[], Frame] | None,
    output: str,
    calibration_input: bool = False,
) -> tuple[dict[str, Any], str]:
    """A ViT, a 2D detector's maps, or with a `frame` a BEV model. Returns the report, and any notice."""
    if (
        checkpoint
        and not config
        and frame is not None
        and isinstance(head := load_model(checkpoint), AnyBEVModel)
    ):
        return export_bev(head, frame(), output, calibration_input), notice_of(checkpoint)
    if bool(config) != bool(checkpoint):
        raise InputError("A trained model needs both --config and --checkpoint. For a ViT, use --weights.")
    if calibration_input and frame is None:
        raise InputError("--calibration-input is for a BEV model, which needs a frame of its rig.")
    if frame is None and not config:
        return export_backbone(ViT.from_pretrained(weights), output), ""
    if weights != DEFAULT_WEIGHTS:
        raise InputError("A trained model brings its own ViT. Leave out --weights.")
    if frame is not None and not config:
        return export_bev(load_head(), frame(), output, calibration_input), DEMO_NOTICE
    assert config and checkpoint
    from ..engine import configs, inference, kinds

    cfg = configs.load_config(config)
    kind = kinds.kind_of(cfg)
    if kind is kinds.BEV and frame is not None:
        model = kind.load(cfg, checkpoint)
        return export_bev(model, frame(), output, calibration_input), notice_of(checkpoint)
    if kind is kinds.BEV:
        raise InputError(
            f"{config} is a BEV model, so it needs a frame of its rig: export FRAME --config ..."
        )
    if kind not in (kinds.DETECTOR, kinds.OTHER_LIBRARY) or frame is not None:
        raise InputError(
            f"{config} is no BEV model. For a detector's backbone and neck, leave out the frame; for its ViT "
            f"alone, use --weights {checkpoint}."
        )
    return export_maps(*inference.load_backbone_and_neck(cfg, checkpoint), output), ""
