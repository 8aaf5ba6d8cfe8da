"""Which model `vit-backbone export` is asked for."""

from collections.abc import Callable
from typing import Any

from ..errors import InputError
from ..geometry.frame import Frame
from ..models.vit import DEFAULT_WEIGHTS, ViT
from ..trained import DEMO_NOTICE, load_head
from .export import export_backbone, export_bev


def export_chosen(
    weights: str, config: str | None, checkpoint: str | None, frame: Callable[[], Frame] | None, output: str
) -> tuple[dict[str, Any], str]:
    """A ViT, or with a `frame` of its rig a BEV model. Returns the export's report, and any notice."""
    if bool(config) != bool(checkpoint) or (config and frame is None):
        raise InputError(
            "A BEV model needs a frame of its rig, --config and --checkpoint. For a ViT, use --weights."
        )
    if frame is None:
        return export_backbone(ViT.from_pretrained(weights), output), ""
    if weights != DEFAULT_WEIGHTS:
        raise InputError("A BEV model brings its own ViT. Leave out either --weights or the frame.")
    if not config or not checkpoint:
        return export_bev(load_head(), frame(), output), DEMO_NOTICE
    from ..openmmlab import configs, kinds

    cfg = configs.load_config(config)
    if kinds.kind_of(cfg) is not kinds.BEV:
        raise InputError(f"{config} is no BEV model. For its ViT, use --weights {checkpoint}.")
    return export_bev(kinds.BEV.load(cfg, checkpoint), frame(), output), ""
