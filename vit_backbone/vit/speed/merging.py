"""Merging similar tokens, and giving every patch its token back afterwards."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..context import AttentionContext
from ..extra import ExtraTokens
from .clusters import Matches, average, match, take, total
from .sparse import SparseContext, plan_tiles

Norm = Callable[[Tensor], Tensor]
_SEEDS = 2 / 3  # of the tokens that a merge leaves. The rest are those that would cost most to merge.


class MergedImages:
    """Some images of a batch on their way through the blocks, all with the same number of tokens."""

    def __init__(self, images: slice, x: Tensor, context: AttentionContext, prefix: int) -> None:
        self.images = images
        self.x = x  # [images, prefix + patch tokens, width]
        self.context = SparseContext(context.grid, context.rotary)
        self.prefix = prefix  # how many extra tokens, CLS and registers there are
        self.token_of_patch: Tensor | None = None  # [images, patches], once something is merged
        self.detail: Tensor | None = None  # [images, patches, width]: what merging took from each patch

    @property
    def patch_tokens(self) -> Tensor:
        return self.x[:, self.prefix :]

    @property
    def sizes(self) -> Tensor:
        """[images, patch tokens]: how many patches each stands for."""
        sizes = self.context.sizes
        return torch.ones_like(self.patch_tokens[..., 0], dtype=torch.float32) if sizes is None else sizes

    def join(self, extra: ExtraTokens) -> None:
        self.x, self.context = extra.join(self.x, self.context)
        self.prefix += extra.count

    def candidates(self, norm: Norm, share: float) -> tuple[Matches, int]:
        """The matches for merging down to `share` of the grid, and how many may be left unmerged."""
        count = max(int(share * self.context.grid[0] * self.context.grid[1]), 1)
        seeds = min(max(int(_SEEDS * count), 1), self.patch_tokens.shape[1])
        return match(norm(self.patch_tokens), self.sizes, seeds), count - seeds

    def merge(self, matches: Matches, unmerged: int) -> None:
        groups, count, sizes = matches.groups(unmerged), len(matches.seeds) + unmerged, self.sizes

        def merged(x: Tensor) -> Tensor:
            return torch.cat([x[:, : self.prefix], average(x[:, self.prefix :], sizes, groups, count)], 1)

        x = merged(self.x)
        detail = self.patch_tokens - take(x[:, self.prefix :], groups)
        if self.token_of_patch is None or self.detail is None:
            self.token_of_patch, self.detail = groups, detail
        else:
            self.detail = self.detail + take(detail, self.token_of_patch)
            self.token_of_patch = groups.gather(1, self.token_of_patch)
        rotary, old_bias, merged_sizes = (
            self.context.rotary,
            self.context.key_bias,
            total(sizes, groups, count),
        )
        if rotary is not None:
            rotary = merged(rotary[0].expand(len(x), -1, -1)), merged(rotary[1].expand(len(x), -1, -1))
        bias = F.pad(merged_sizes.log(), (self.prefix, 0))  # a token draws as much attention as its patches
        if old_bias is not None:
            bias = bias + F.pad(old_bias[:, : self.prefix], (0, count))
        self.x, self.context = x, SparseContext(self.context.grid, rotary, bias, sizes=merged_sizes)

    def unmerged(self) -> Tensor:
        """The sequence with every patch: its token, plus how it differed from that token when merged."""
        if self.token_of_patch is None or self.detail is None:
            return self.x
        patches = take(self.patch_tokens, self.token_of_patch) + self.detail
        return torch.cat([self.x[:, : self.prefix], patches], 1)

    def plan_attention(self, norm: Norm, keys: float) -> None:
        grid, count = self.context.grid, self.patch_tokens.shape[1]
        axes = [torch.arange(side, device=self.x.device, dtype=torch.float32) for side in grid]
        places = torch.cartesian_prod(*axes).expand(len(self.x), -1, -1)
        if self.token_of_patch is not None:
            places = average(places, torch.ones_like(places[..., 0]), self.token_of_patch, count)
        tiles = plan_tiles(norm(self.patch_tokens), self.sizes, places, grid, keys)
        self.context = replace(self.context, tiles=tiles)


def merge_within_budget(parts: Sequence[MergedImages], norm: Norm, share: float, cameras: int) -> None:
    """Merge down to `share` of the patches. Where each camera is a part, a sample's cameras share that."""
    for first in range(0, len(parts), cameras):
        sample = parts[first : first + cameras]
        candidates = [part.candidates(norm, share) for part in sample]
        for part, (matches, _), unmerged in zip(sample, candidates, _divide_budget(candidates)):
            part.merge(matches, unmerged)


def _divide_budget(candidates: Sequence[tuple[Matches, int]]) -> list[int]:
    """How many tokens each part leaves unmerged: the costliest of them all, wherever they are."""
    costs = [matches.cost for matches, _ in candidates]
    budget = min(sum(allowed for _, allowed in candidates), sum(cost.shape[1] for cost in costs))
    if len(candidates) == 1:
        return [budget]
    part_of = torch.cat([torch.full((cost.shape[1],), index) for index, cost in enumerate(costs)])
    return part_of[torch.cat(costs, 1)[0].topk(budget).indices].bincount(minlength=len(costs)).tolist()
