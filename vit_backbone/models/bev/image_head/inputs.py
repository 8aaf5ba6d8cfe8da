"""What `ImageHead` needs of its input."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....errors import InputError
from ....geometry.rig import CameraRig
from ...backbones.mixed import Standardize

_MOST_ROLL = 30  # degrees


class _DropChannels(nn.Module):
    """Dropout of whole channels of maps [count, rows, columns, channels]."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps * F.dropout(torch.ones_like(maps[:, :1, :1]), 0.15) if self.training else maps


def standardizing_layers(width: int) -> nn.Module:
    """For the backbone's features, of which a small dataset varies only a small part."""
    return nn.Sequential(Standardize(width), _DropChannels())


def check_upright(rig: CameraRig) -> None:
    right, down = rig.ego_from_camera[:, 2, :2].detach().cpu().numpy().T  # how far these image axes rise
    for name, degrees in zip(rig.names, np.degrees(np.abs(np.arctan2(right, -down)))):
        if degrees > _MOST_ROLL:
            raise InputError(
                f"The camera {name} is rolled by {degrees:.0f} degrees, and a head that learned upright "
                "images finds little in it. Turn its images and its calibration upright, or train with "
                "head=dict(type='ImageHead', upright=False)."
            )
