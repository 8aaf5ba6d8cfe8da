"""Deformable attention (Zhu et al., 2021) over a batch of maps, by grid_sample."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import InputError
from ...tensors import upload
from ...vit.speed.linear import QuickLinear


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

    def forward(
        self, queries: Tensor, maps: Tensor, which: Tensor, anchors: Tensor, gate: Tensor | None = None
    ) -> Tensor:
        """Returns what each query reads, [Q, dim]. Outside its map, it reads zeros.

        Args:
            queries: [Q, dim].
            maps: [count, rows, columns, dim].
            which: [Q], the map that each query reads. Maps need not have equal numbers of queries.
            anchors: [Q, anchors, 2] column and row, whose whole numbers are the centres of cells.
            gate: [Q, anchors], which scales what is read round each anchor.
        """
        (count, rows, columns, _), (heads, _, points) = maps.shape, self.shape
        offsets = self.offsets(queries).float().unflatten(1, (*self.shape, 2))
        weights = self.weights(queries).float().unflatten(1, (heads, -1)).softmax(-1)
        if gate is not None:
            weights = weights * gate.repeat_interleave(points, 1)[:, None]
        # The maps lie one below another in a single tall one, with a row of zeros between them.
        tall = F.pad(maps.float().permute(3, 0, 1, 2), (0, 0, 0, 1)).flatten(1, 2).unflatten(0, (heads, -1))
        x, y = (anchors[:, None, :, None] + offsets).flatten(2, 3).unbind(-1)
        at = torch.stack([x, y.clamp(-1, rows) + (which * (rows + 1))[:, None, None]], -1)
        at = (at + 0.5) * upload([2 / columns, 2 / (count * (rows + 1))], at.device) - 1
        read = F.grid_sample(tall.contiguous(), at.permute(1, 2, 0, 3), align_corners=False)
        weights = weights.permute(1, 2, 0).contiguous()  # in the order of `read`, or the product is slow
        return (read * weights[:, None]).sum(2).flatten(0, 1).T.to(queries.dtype)

    def around(self, queries: Tensor, maps: Tensor, anchors: Tensor) -> Tensor:
        """The same for queries [batch, Q, dim] with one anchor each, [batch, Q, 2], and one map a sample."""
        which = torch.arange(len(maps), device=maps.device)[:, None].expand(queries.shape[:2]).flatten()
        return self(queries.flatten(0, 1), maps, which, anchors.reshape(-1, 1, 2)).unflatten(
            0, queries.shape[:2]
        )


def feed_forward(dim: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(dim), QuickLinear(dim, 2 * dim), nn.GELU(), QuickLinear(2 * dim, dim))
