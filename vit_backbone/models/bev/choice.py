"""The BEV model that a spec describes."""

from typing import TypeAlias

from ..backbones.features import ImageBackbone
from .model import BEVModel
from .objects.model import ObjectModel
from .spec import BEVSpec

AnyBEVModel: TypeAlias = BEVModel | ObjectModel


def build_bev(backbone: ImageBackbone, spec: BEVSpec) -> AnyBEVModel:
    return ObjectModel(backbone, spec) if spec.view == "objects" else BEVModel(backbone, spec)
