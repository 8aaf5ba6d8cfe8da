"""What attention must know about a sequence, beside its tokens."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from .spec import Grid

HIDDEN = -3e4  # finite, also in float16, so that a window that is all padding gives no NaN
Context = TypeVar("Context", bound="AttentionContext")


def padding_bias(real: Tensor) -> Tensor:
    """The attention bias that hides every key that is not `real`."""
    return (~real).float() * HIDDEN


@dataclass(frozen=True)
class AttentionContext:
    """A sequence is any extra tokens, CLS and registers, then the patches row by row.

    The first axis of each tensor is the batch, or 1 where all images share it.
    """

    grid: Grid
    rotary: tuple[Tensor, Tensor] | None = None  # cosines and sines, [batch, tokens, head width / 2]
    key_bias: Tensor | None = None  # [batch, tokens], added to every query's score for that key
    relative_bias: Tensor | None = None  # [batch, heads, 2 rows - 1, 2 columns - 1], by step between patches
    image_grids: Tensor | None = None  # [batch, 2]: in a padded batch, the rows and columns of each image

    @property
    def patches(self) -> int:
        return self.grid[0] * self.grid[1]

    def of_images(self: Context, images: slice) -> Context:
        """The context of a part of the batch."""

        def part(x: Tensor) -> Tensor:
            return x if len(x) == 1 else x[images]

        fields: dict[str, Any] = {name: part(x) for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, rotary=self.rotary and (part(self.rotary[0]), part(self.rotary[1])), **fields)

    def bias(self, q: Tensor) -> Tensor | None:
        """What attention over the whole sequence adds to the scores of the queries `q`."""
        bias = None if self.key_bias is None else self.key_bias[:, None, None]
        if self.relative_bias is not None:
            prefix = q.shape[2] - self.patches
            pairs = F.pad(self.bias_between_patches(self.grid), (prefix, 0, prefix, 0))
            bias = pairs if bias is None else pairs + bias
        return None if bias is None else bias.to(q.dtype)

    def bias_between_patches(self, region: Grid) -> Tensor:
        """[batch, heads, queries, keys]: the relative bias within any region of this size."""
        assert self.relative_bias is not None
        rows, columns = (torch.arange(side, device=self.relative_bias.device) for side in region)
        down, across = rows[:, None] - rows + self.grid[0] - 1, columns[:, None] - columns + self.grid[1] - 1
        return (
            self.relative_bias[:, :, down[:, None, :, None], across[None, :, None, :]]
            .flatten(4)
            .flatten(2, 3)
        )
