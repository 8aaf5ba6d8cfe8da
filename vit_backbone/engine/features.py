"""Image backbones for the BEV model and the planner, from a config."""

from typing import Any

from mmengine.registry import MODELS

from ..errors import InputError
from ..models.backbones.features import ImageBackbone, ResNetFeatures, ViTFeatures
from ..models.backbones.frozen import FrozenBackbone
from ..models.backbones.vit_backbone import build_vit
from ..vit.model import DEFAULT_WEIGHTS

MODELS.register_module(module=ResNetFeatures)


@MODELS.register_module(name="ViTFeatures")
def vit_features(
    pretrained: str | None = DEFAULT_WEIGHTS,
    blocks: tuple[int, ...] = (-1,),
    vit: dict[str, Any] | None = None,
    frozen_blocks: int = 0,
    with_cp: bool = False,
) -> ViTFeatures:
    return ViTFeatures(build_vit(pretrained, vit, frozen_blocks, with_cp), blocks)


def build_features(backbone: dict[str, Any], freeze: bool, cache: str | None) -> ImageBackbone:
    if cache and not freeze:
        raise InputError("feature_cache needs freeze_backbone=True. Set it to None to train the backbone.")
    if freeze and (backbone.get("vit") or {}).get("lora") is not None:
        raise InputError("vit.lora would learn nothing in a frozen backbone. Set freeze_backbone=False.")
    features = MODELS.build(backbone)
    return FrozenBackbone(features, cache) if freeze else features
