"""What a block must know about its sequence."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Grid = tuple[int, int]


class Tiles(NamedTuple):
    """The plan of sparse attention."""

    queries: Tensor  # [batch, tiles, queries a tile]: neighbouring patch tokens
    slots: Tensor  # [batch, patch tokens]: where each is in the flattened `queries`
    groups: Tensor  # [batch, patch tokens]: the pooled key that stands for each
    pooled: int  # keys that stand for groups
    exact: int  # keys that a tile reads one by one


class Layout(NamedTuple):
    """A sequence is extra tokens, CLS and registers, then the patch grid or what merging left of it."""

    grid: Grid
    rotary: tuple[Tensor, Tensor] | None
    keep: Tensor | None = None  # [batch, 1, 1, tokens], False for padding among the extra tokens
    sizes: Tensor | None = None  # [batch, patch tokens]: how many patches each merged token stands for
    tiles: Tiles | None = None
    offsets: Tensor | None = None  # [heads, 2 rows - 1, 2 columns - 1]: a bias for each step between patches

    def within(self, region: Grid, q: Tensor, prefix: int, queries_prefix: int, copies: int) -> Tensor | None:
        """The mask for the patches of a region, `copies` of them an image, with the prefix as first keys."""
        length = prefix + region[0] * region[1]
        keep = None if self.keep is None else self.keep[..., :length].repeat_interleave(copies, 0)
        if self.offsets is None:
            return keep
        rows, columns = (torch.arange(side, device=q.device) for side in region)
        down, across = rows[:, None] - rows + self.grid[0] - 1, columns[:, None] - columns + self.grid[1] - 1
        bias = self.offsets[:, down[:, None, :, None], across[None, :, None, :]].flatten(3).flatten(1, 2)
        bias = F.pad(bias, (prefix, 0, queries_prefix, 0))[None].to(q.dtype)
        return bias if keep is None else torch.where(keep, bias, -torch.inf)

    def mask(self, q: Tensor) -> Tensor | None:
        """The attention mask for queries `q`. A merged token draws as much attention as its patches would."""
        if self.offsets is not None:
            prefix = q.shape[2] - self.grid[0] * self.grid[1]
            return self.within(self.grid, q, prefix, prefix, 1)
        if self.sizes is None:
            return self.keep
        prefix = q.shape[2] - self.sizes.shape[1]
        bias = F.pad(self.sizes.log(), (prefix, 0))[:, None, None].to(q.dtype)
        return bias if self.keep is None else bias.masked_fill(~self.keep[..., : q.shape[2]], -torch.inf)
