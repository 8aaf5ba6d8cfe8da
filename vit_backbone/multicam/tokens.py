"""The tokens of a batch of camera rigs."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..errors import InputError
from ..geometry.rig import CameraRig


@dataclass(frozen=True)
class CameraTokens:
    """Masked cameras are absent from both `maps` and `rigs`."""

    maps: list[list[Tensor]]  # [rows, columns, dim] for each sample and camera
    rigs: list[CameraRig] | None
    stride: int  # pixels a token
    query: Tensor | None = None  # [batch, dim], pooled over all cameras

    @property
    def tokens(self) -> Tensor:
        """[batch, L, dim]: camera after camera, row-major, padded at the end."""
        return pad_sequence([flatten(maps) for maps in self.maps], batch_first=True)

    @property
    def mask(self) -> Tensor:
        """[batch, L], True for real tokens."""
        lengths = torch.tensor([sum(m.shape[0] * m.shape[1] for m in maps) for maps in self.maps])
        return (torch.arange(int(lengths.max())) < lengths[:, None]).to(self.maps[0][0].device)

    def calibrated(self) -> list[tuple[list[Tensor], CameraRig]]:
        if self.rigs is None:
            raise InputError("A view transform needs calibration. Call the encoder with a rig.")
        return list(zip(self.maps, self.rigs))


def flatten(maps: list[Tensor]) -> Tensor:
    return torch.cat([view.flatten(0, 1) for view in maps])


def token_rays(rig: CameraRig, camera: int, view: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """The camera's centre, and the unit ray [rows, columns, 3] through the middle of each token of a map."""
    rows, columns = ((torch.arange(n, device=view.device) + 0.5) * stride - 0.5 for n in view.shape[:2])
    return rig.rays(camera, torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1))


def map_coordinates(pixels: Tensor, view: Tensor, stride: int) -> Tensor:
    """Pixels to grid_sample's -1..1. A map covers the image's padding too, so it sets the scale."""
    return (pixels + 0.5) / pixels.new_tensor([view.shape[1], view.shape[0]]) * (2 / stride) - 1
