"""A BEV model as an mmengine model."""

from typing import Any

from mmengine.model import BaseModel
from mmengine.registry import MODELS

from ..geometry.frame import Frame
from ..models.bev.choice import build_bev
from ..models.bev.model import History
from ..models.bev.spec import BEVSpec
from ..specs import from_fields
from .features import build_features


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
        spec = from_fields(BEVSpec, fields, "A BEV model")
        self.bev = build_bev(build_features(backbone, freeze_backbone, feature_cache), spec)

    def forward(self, frame: list[Frame], previous: History = None, mode: str = "tensor") -> Any:
        if mode == "loss":
            return self.bev.loss(frame, previous)
        if mode == "predict":
            return [{"prediction": prediction} for prediction in self.bev.detect(frame, previous)]
        return self.bev(frame, previous)
