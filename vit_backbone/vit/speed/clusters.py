"""Grouping similar tokens, and averaging the groups."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...tensors import full_precision
from .linear import quick_linear

_ROWS = 1024  # distances are computed for this many tokens at once, so that memory stays linear


class Matches(NamedTuple):
    """Evenly spread seed tokens, and the seed that each other token would join."""

    seeds: Tensor  # [seeds]
    others: Tensor  # [others]
    nearest: Tensor  # [batch, others]: a position in `seeds`
    cost: Tensor  # [batch, others]: Ward's cost, the squared error that joining adds

    def groups(self, unmerged: int) -> Tensor:
        """[batch, tokens]: each token's group. The `unmerged` costliest get groups of their own."""
        seeds = len(self.seeds)
        numbers = torch.arange(seeds + unmerged, device=self.seeds.device).expand(len(self.cost), -1)
        others = self.nearest.scatter(1, self.cost.topk(unmerged).indices, numbers[:, seeds:])
        return torch.cat([numbers[:, :seeds], others], 1)[:, torch.cat([self.seeds, self.others]).argsort()]


@torch.no_grad()
def match(features: Tensor, sizes: Tensor, seeds: int) -> Matches:
    """Features [batch, tokens, width] of tokens that stand for `sizes` [batch, tokens] patches."""
    # Multiples of the golden ratio spread evenly over a grid of any width.
    order = (torch.arange(features.shape[1], device=features.device) * 648_056 % 2**20).argsort(stable=True)
    chosen, others = order[:seeds].sort().values, order[seeds:]
    with full_precision(features.device):
        features = features.float()
        lengths, targets = features.square().sum(-1), -2 * features.index_select(1, chosen)
        pieces = (features.index_select(1, rows) for rows in others.split(_ROWS))
        found = [_products(piece, targets, lengths[:, chosen]).min(-1) for piece in pieces]
    distance, nearest = (torch.cat(column, 1) for column in zip(*found))
    size, seed_size = sizes[:, others], sizes[:, chosen].gather(1, nearest)
    return Matches(
        chosen, others, nearest, (distance + lengths[:, others]) * size * seed_size / (size + seed_size)
    )


def _products(x: Tensor, targets: Tensor, bias: Tensor) -> Tensor:
    return (
        quick_linear(x, targets[0], bias[0]) if len(x) == 1 else torch.baddbmm(bias[:, None], x, targets.mT)
    )


def _flat(indices: Tensor, count: int) -> Tensor:
    return (indices.flatten(1) + count * torch.arange(len(indices), device=indices.device)[:, None]).flatten()


def take(x: Tensor, indices: Tensor) -> Tensor:
    """Rows of [batch, tokens, width] by indices [batch, ...]. Much quicker than `gather` on a CPU."""
    return x.flatten(0, 1).index_select(0, _flat(indices, x.shape[1])).view(*indices.shape, x.shape[2])


def total(sizes: Tensor, groups: Tensor, count: int) -> Tensor:
    return sizes.new_zeros(len(sizes), count).scatter_add(1, groups, sizes)


def average(x: Tensor, sizes: Tensor, groups: Tensor, count: int) -> Tensor:
    """[batch, tokens, width] to [batch, count, width], weighted by size. No group may be empty."""
    shares = (sizes / total(sizes, groups, count).gather(1, groups)).flatten()
    ordered, members = _flat(groups, count).sort(stable=True)
    starts = torch.searchsorted(ordered, torch.arange(len(x) * count, device=x.device))
    means = F.embedding_bag(
        members, x.flatten(0, 1).float(), starts, mode="sum", per_sample_weights=shares[members]
    )
    return means.view(len(x), count, -1).to(x.dtype)
