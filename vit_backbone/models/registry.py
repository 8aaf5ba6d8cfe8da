"""Importing this registers the BEV model, the planner and their parts with mmengine."""

from typing import Any

from mmengine.registry import MODELS

from ..vit.model import DEFAULT_WEIGHTS
from .backbones.features import ResNetFeatures, ViTFeatures
from .backbones.vit_backbone import build_vit
from .bev.centre_head import CentreHead
from .bev.cross_attention import BEVCrossAttention
from .bev.detector import BEVDetector
from .bev.image_head.head import ImageHead
from .bev.lift_splat import LiftSplat
from .bev.query_head import QueryHead
from .bev.vehicle_head import VehicleMapHead
from .fusion.actions import ActionTokenizer
from .fusion.adapter import TokenAdapter
from .fusion.camera_route import CameraRouteEncoder
from .fusion.navigation import CommandEncoder, EgoStateEncoder, RouteEncoder
from .fusion.planner import WaypointPlanner
from .fusion.reducers import BEVTokens, TokenPooling, TokenResampler, TokenShuffle

__all__ = ["BEVDetector", "WaypointPlanner"]

for _part in (ResNetFeatures, LiftSplat, BEVCrossAttention, CentreHead, QueryHead, ImageHead, VehicleMapHead):
    MODELS.register_module(module=_part)
for _encoder in (CommandEncoder, RouteEncoder, CameraRouteEncoder, EgoStateEncoder, ActionTokenizer):
    MODELS.register_module(module=_encoder)
for _joiner in (TokenAdapter, TokenPooling, TokenShuffle, TokenResampler, BEVTokens):
    MODELS.register_module(module=_joiner)
for _model in (BEVDetector, WaypointPlanner):
    MODELS.register_module(module=_model)


@MODELS.register_module(name="ViTFeatures")
def vit_features(
    pretrained: str | None = DEFAULT_WEIGHTS,
    blocks: tuple[int, ...] = (-1,),
    vit: dict[str, Any] | None = None,
    frozen_blocks: int = 0,
    with_cp: bool = False,
) -> ViTFeatures:
    """The patch tokens of `blocks`, side by side. The other arguments are those of `ViTBackbone`."""
    return ViTFeatures(build_vit(pretrained, vit, frozen_blocks, with_cp), blocks)
