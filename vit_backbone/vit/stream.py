"""Images on their way through the blocks, and the merging of their tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .clusters import Matches, average, match, take, total
from .layout import Layout
from .sparse import plan_tiles

_SEEDS = 2 / 3  # of the tokens that a merge leaves. The rest are those that would cost most to merge.


@dataclass
class Stream:
    """Some images of a batch, all with the same number of tokens."""

    images: slice
    x: Tensor  # [images, prefix + patch tokens, width]
    layout: Layout
    prefix: int  # extra tokens, CLS and registers
    outputs: dict[int, Tensor] = field(default_factory=dict)  # by block, on the full grid
    owners: Tensor | None = None  # [images, patches]: the token that each patch was merged into
    detail: Tensor | None = None  # [images, patches, width]: what merging took from each patch

    @property
    def patches(self) -> Tensor:
        return self.x[:, self.prefix :]

    @property
    def sizes(self) -> Tensor:
        sizes = self.layout.sizes
        return torch.ones_like(self.patches[..., 0], dtype=torch.float32) if sizes is None else sizes

    def restored(self) -> Tensor:
        """The sequence with every patch: its token, plus how it differed from that token when merged."""
        if self.owners is None or self.detail is None:
            return self.x
        return torch.cat([self.x[:, : self.prefix], take(self.patches, self.owners) + self.detail], 1)

    def matches(self, norm: torch.nn.Module, share: float) -> tuple[Matches, int]:
        """The candidates for merging down to `share` of the grid, and how many of them may be spared."""
        count = max(int(share * self.layout.grid[0] * self.layout.grid[1]), 1)
        seeds = min(max(int(_SEEDS * count), 1), self.patches.shape[1])
        return match(norm(self.patches), self.sizes, seeds), count - seeds

    def merge(self, matches: Matches, spared: int) -> None:
        groups, count, sizes = matches.groups(spared), len(matches.seeds) + spared, self.sizes

        def merged(x: Tensor) -> Tensor:
            return torch.cat([x[:, : self.prefix], average(x[:, self.prefix :], sizes, groups, count)], 1)

        x = merged(self.x)
        detail = self.patches - take(x[:, self.prefix :], groups)
        if self.owners is None or self.detail is None:
            self.owners, self.detail = groups, detail
        else:
            self.owners, self.detail = groups.gather(1, self.owners), self.detail + take(detail, self.owners)
        rotary = self.layout.rotary
        if rotary is not None:
            cos, sin = (merged(part.expand(len(x), 1, -1, -1)[:, 0])[:, None] for part in rotary)
            rotary = cos, sin
        self.x, self.layout = x, self.layout._replace(sizes=total(sizes, groups, count), rotary=rotary)

    def plan_attention(self, norm: torch.nn.Module, keys: float) -> None:
        grid = self.layout.grid
        axes = [torch.arange(side, device=self.x.device, dtype=torch.float32) for side in grid]
        places = torch.cartesian_prod(*axes).expand(len(self.x), -1, -1)
        if self.owners is not None:
            places = average(places, torch.ones_like(places[..., 0]), self.owners, self.patches.shape[1])
        tiles = plan_tiles(norm(self.patches), self.sizes, places, grid, keys)
        self.layout = self.layout._replace(tiles=tiles)


def share_budget(offers: Sequence[tuple[Matches, int]]) -> list[int]:
    """How many tokens each stream of one sample spares: the costliest of them all, wherever they are."""
    costs = [matches.cost for matches, _ in offers]
    spared = min(sum(own for _, own in offers), sum(cost.shape[1] for cost in costs))
    if len(offers) == 1:
        return [spared]
    owners = torch.cat([torch.full((cost.shape[1],), index) for index, cost in enumerate(costs)])
    return owners[torch.cat(costs, 1)[0].topk(spared).indices].bincount(minlength=len(offers)).tolist()
