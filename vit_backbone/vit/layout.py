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

    def mask(self, q: Tensor) -> Tensor | None:
        """The attention mask for queries `q`. A merged token draws as much attention as its patches would."""
        if self.sizes is None:
            return self.keep
        prefix = q.shape[2] - self.sizes.shape[1]
        bias = F.pad(self.sizes.log(), (prefix, 0))[:, None, None].to(q.dtype)
        return bias if self.keep is None else bias.masked_fill(~self.keep[..., : q.shape[2]], -torch.inf)
