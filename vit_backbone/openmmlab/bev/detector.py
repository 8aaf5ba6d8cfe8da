"""BEVModel as an mmengine model."""

from typing import Any

from mmengine.model import BaseModel
from mmengine.registry import MODELS

from ...bev.model import BEVModel, History
from ...bev.spec import BEVSpec
from ...errors import InputError
from ...geometry.frame import Frame
from ...multicam.backbones import ImageBackbone, ResNetFeatures, ViTFeatures
from ...multicam.cache import FrozenBackbone
from ...weights.pretrained import DEFAULT_WEIGHTS
from ..backbone import build_vit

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


@MODELS.register_module()
class BEVDetector(BaseModel):
    """`backbone` builds an ImageBackbone, and the other keys are fields of BEVSpec."""

    def __init__(
        self,
        backbone: dict[str, Any],
        freeze_backbone: bool = False,
        feature_cache: str | None = None,
        data_preprocessor: dict[str, Any] | None = None,
        **fields: Any,
    ) -> None:
        super().__init__(data_preprocessor)
        spec = BEVSpec.from_fields(fields)
        if feature_cache and not freeze_backbone:
            raise InputError(
                "feature_cache needs freeze_backbone=True. Set it to None to train the backbone."
            )
        features: ImageBackbone = MODELS.build(backbone)
        self.bev = BEVModel(FrozenBackbone(features, feature_cache) if freeze_backbone else features, spec)

    def forward(self, frame: list[Frame], previous: History = None, mode: str = "tensor") -> Any:
        if mode == "loss":
            return self.bev.loss(frame, previous)
        if mode == "predict":
            return [{"prediction": prediction} for prediction in self.bev.detect(frame, previous)]
        return self.bev(frame, previous)
