"""The layers between the view transform and the heads."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _CellNorm(nn.LayerNorm):
    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.movedim(1, -1)).movedim(-1, 1)


class Trunk(nn.Module):
    """A two-level U-Net over the grid. It has no batch norm, by which a result would depend on batch mates.

    With `refines`, it adds to the grid that it gets, and normalises each cell alone. A cell then does not
    depend on how much of the grid the cameras see, so one camera can train a model for six.
    """

    def __init__(self, dim: int, refines: bool = False) -> None:
        super().__init__()

        def convolution(stride: int = 1) -> nn.Module:
            norm = _CellNorm(dim) if refines else nn.GroupNorm(math.gcd(8, dim), dim)
            return nn.Sequential(nn.Conv2d(dim, dim, 3, stride, 1), norm, nn.ReLU())

        self.refines, self.fine = refines, convolution()
        self.coarse = nn.Sequential(convolution(2), convolution(), convolution())

    def forward(self, bev: Tensor) -> Tensor:
        fine = self.fine(bev.contiguous(memory_format=torch.channels_last))
        coarse = F.interpolate(self.coarse(fine), scale_factor=2.0)[..., : bev.shape[2], : bev.shape[3]]
        return bev + fine + coarse if self.refines else fine + coarse
