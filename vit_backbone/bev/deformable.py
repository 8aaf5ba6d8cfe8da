"""Deformable attention (Zhu et al., 2021) over one map, by grid_sample."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import InputError
from ..fast.linear import QuickLinear


class DeformableSampling(nn.Module):
    """Each query reads `points` learned offsets around each of its `anchors`, with learned weights."""

    def __init__(self, dim: int, heads: int, anchors: int, points: int) -> None:
        super().__init__()
        if dim % heads:
            raise InputError(f"heads ({heads}) must divide dim ({dim}).")
        self.shape = (heads, anchors, points)
        self.offsets = QuickLinear(dim, 2 * heads * anchors * points)
        self.weights = QuickLinear(dim, heads * anchors * points)
        for parameter in (self.offsets.weight, self.weights.weight, self.weights.bias):
            nn.init.zeros_(parameter)
        # At first each head looks from the anchor outwards, in a direction of its own.
        angles = torch.arange(heads) * (2 * math.pi / heads)
        start = torch.stack([angles.cos(), angles.sin()], -1)[:, None, None] * torch.arange(points)[:, None]
        self.offsets.bias.data = start.expand(*self.shape, 2).flatten().clone()

    def forward(self, queries: Tensor, values: Tensor, anchors: Tensor, gate: Tensor | None = None) -> Tensor:
        """Queries [Q, dim], a map [rows, columns, dim], anchors [Q, A, 2] in -1..1, and gates [Q, A]."""
        rows, columns, _ = values.shape
        offsets = self.offsets(queries).float().view(-1, *self.shape, 2)
        at = anchors[:, None, :, None] + offsets * anchors.new_tensor([2 / columns, 2 / rows])
        weights = self.weights(queries).float().view(len(queries), self.shape[0], -1).softmax(-1)
        if gate is not None:
            weights = weights * gate.repeat_interleave(self.shape[2], 1)[:, None]
        per_head = values.float().permute(2, 0, 1).unflatten(0, (self.shape[0], -1)).contiguous()
        read = F.grid_sample(per_head, at.flatten(2, 3).permute(1, 2, 0, 3), align_corners=False)
        return (read * weights.permute(1, 2, 0)[:, None]).sum(2).flatten(0, 1).T.to(queries.dtype)


def feed_forward(dim: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(dim), QuickLinear(dim, 2 * dim), nn.GELU(), QuickLinear(2 * dim, dim))
