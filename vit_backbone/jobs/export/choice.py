"""Which model `vit-backbone export` is asked for."""

from collections.abc import Callable
from typing import Any

from ...bev.choice import AnyBEVModel
from ...errors import InputError
from ...geometry.frame import Frame
from ...models.vit import DEFAULT_WEIGHTS, ViT
from ...trained import DEMO_NOTICE, load_head, notice_of
from ..load import load_model
from . import export_backbone, export_bev, export_maps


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
    from ...openmmlab import configs, inference, kinds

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
