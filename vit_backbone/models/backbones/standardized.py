"""Any backbone with standardised maps: the control for a comparison with `ViTBackbone`, whose maps are."""

from typing import Any

import torch
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor

from .mixed import Standardize

_FINE_STD, _COARSE_STD = 1.25, 0.625  # what ViTBackbone's maps start with, up to stride 8 and beyond
_TRIAL_SIDE = 256


@MODELS.register_module()
class StandardizedBackbone(BaseModule):
    """Centres and scales each channel of another backbone's maps, by its statistics over the training so far.

    Args:
        network: The config entry of a backbone that returns maps [batch, channels, H, W].
    """

    def __init__(self, network: dict[str, Any]) -> None:
        super().__init__()
        self.network = MODELS.build(network)
        self.network.eval()
        with torch.no_grad():
            maps = self.network(torch.zeros(1, 3, _TRIAL_SIDE, _TRIAL_SIDE))
        self.standardize = torch.nn.ModuleList(
            Standardize(x.shape[1], _FINE_STD if 8 * x.shape[2] >= _TRIAL_SIDE else _COARSE_STD, True)
            for x in maps
        )
        self.train()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        pairs = zip(self.standardize, self.network(images))
        return tuple(standardize(x.movedim(1, -1)).movedim(-1, 1).contiguous() for standardize, x in pairs)
