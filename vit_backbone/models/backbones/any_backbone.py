"""Any backbone that returns maps, with any neck, as the image backbone of a BEV model or a planner."""

import math
from dataclasses import is_dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import InputError
from ...vit.model import ViT
from ..parts import Part, build_part
from .features import ImageBackbone, ViTFeatures
from .frozen import FrozenBackbone

_TOKEN_STRIDE = 16  # pixels, as in most camera-to-BEV models
_PROBE = 224  # the height of the image that shows a backbone's maps. Patches of 14, 16 and 32 all divide it.
_PLAIN = (int, float, str, tuple, list, type(None))


class MergedMaps(ImageBackbone):
    """All maps of a backbone or its neck side by side, at the one of their strides that is nearest to 16."""

    def __init__(self, backbone: nn.Module, neck: nn.Module | None, freeze: bool = False) -> None:
        super().__init__()
        self.backbone, self.neck, self.frozen = backbone, neck, freeze
        if getattr(backbone, "style", None) == "caffe":
            raise InputError("backbone: Caffe's weights need BGR, and cameras give RGB. Use style='pytorch'.")
        weights = getattr(backbone, "vit", backbone)
        self.mean, self.std = getattr(weights, "mean", self.mean), getattr(weights, "std", self.std)
        if freeze:
            backbone.requires_grad_(False)
        self.eval()
        with torch.no_grad():
            maps = self._maps(next(self.parameters(), torch.ones(())).new_ones(1, 3, _PROBE, 2 * _PROBE))
        self.train()
        # Cells that unpadded convolutions lose at the edges cancel in the difference of the two sides.
        strides = [_PROBE / max(x.shape[3] - x.shape[2], 1) for x in maps]
        self.width = sum(x.shape[1] for x in maps)
        nearest = min(strides, key=lambda stride: abs(math.log2(stride / _TOKEN_STRIDE)))
        self.stride, self._octaves = round(nearest), [round(math.log2(each / nearest)) for each in strides]

    @property
    def setting(self) -> str:
        """The plain attributes of all its layers, since a module's `repr` leaves most of them out."""
        return repr(
            [
                (type(layer).__name__, key, value)
                for layer in self.backbone.modules()
                for key, value in vars(layer).items()
                if key != "training" and (isinstance(value, _PLAIN) or is_dataclass(value))
            ]
        )

    def train(self, mode: bool = True) -> "MergedMaps":
        super().train(mode)
        if self.frozen:
            self.backbone.eval()
        return self

    def _maps(self, images: Tensor) -> list[Tensor]:
        maps: Any = self.backbone(images)
        if isinstance(self.backbone, ImageBackbone):
            maps = [maps.permute(0, 3, 1, 2)]
        maps = maps if self.neck is None else self.neck(maps)
        maps = list(maps.values()) if isinstance(maps, dict) else [maps] if isinstance(maps, Tensor) else maps
        if not isinstance(maps, list | tuple) or {getattr(x, "ndim", None) for x in maps} != {4}:
            raise InputError("The backbone or its neck must return maps [batch, channels, rows, columns].")
        return list(maps)

    def forward(self, images: Tensor) -> Tensor:
        maps, merged = self._maps(images), []
        rows, columns = maps[self._octaves.index(0)].shape[2:]
        for x, octave in zip(maps, self._octaves):
            if octave < 0:
                x = F.avg_pool2d(x, 2**-octave, ceil_mode=True)
            elif octave > 0:
                x = F.interpolate(x, scale_factor=2.0**octave, mode="bilinear")
            merged.append(F.pad(x, (0, columns - x.shape[3], 0, rows - x.shape[2])))
        return torch.cat(merged, 1).permute(0, 2, 3, 1)


def build_image_backbone(
    backbone: Part, neck: Part | None, freeze: bool, cache: str | None, cache_gb: float
) -> ImageBackbone:
    """From a model's keys `backbone`, `neck`, `freeze_backbone`, `feature_cache` and `feature_cache_gb`."""
    if cache and (not freeze or neck is not None):
        raise InputError("feature_cache needs freeze_backbone=True, and no neck. Set it to None otherwise.")
    built = build_part(backbone, "backbone")
    if freeze and any(isinstance(part, ViT) and part.has_lora for part in built.modules()):
        raise InputError("vit.lora would learn nothing in a frozen backbone. Set freeze_backbone=False.")
    built = ViTFeatures(built) if isinstance(built, ViT) else built
    if neck is not None:
        return MergedMaps(built, build_part(neck, "neck"), freeze)
    built = built if isinstance(built, ImageBackbone) else MergedMaps(built, None)
    return FrozenBackbone(built, cache, cache_gb) if freeze else built


def init_nested_weights(module: nn.Module) -> None:
    """mmengine looks for `init_weights` only in a model's own children, and would skip pretrained weights."""
    for child in module.children():
        if not hasattr(child, "init_weights"):
            init_nested_weights(child)
        elif not getattr(child, "is_init", False):
            child.init_weights()  # type: ignore[operator]
