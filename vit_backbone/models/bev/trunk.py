"""The layers between the view transform and the heads."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _convolution(dim: int, stride: int = 1) -> nn.Module:
    """Group norm, because batch norm would make a result depend on its batch mates."""
    return nn.Sequential(nn.Conv2d(dim, dim, 3, stride, 1), nn.GroupNorm(math.gcd(8, dim), dim), nn.ReLU())


class Trunk(nn.Module):
    """A two-level U-Net over the grid."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.fine = _convolution(dim)
        self.coarse = nn.Sequential(_convolution(dim, 2), _convolution(dim), _convolution(dim))

    def forward(self, bev: Tensor) -> Tensor:
        fine = self.fine(bev.contiguous(memory_format=torch.channels_last))
        return fine + F.interpolate(self.coarse(fine), scale_factor=2.0)[..., : bev.shape[2], : bev.shape[3]]
