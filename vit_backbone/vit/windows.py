"""Attention inside windows of the patch grid. A row or a column is a window too."""

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor

from .layout import Grid, Layout


def _bands(length: int, window: int) -> list[tuple[slice, int]]:
    """An axis as its whole windows and the smaller one that is left: (span, window side)."""
    whole = length // window * window
    bands = [(slice(0, whole), window), (slice(whole, length), length - whole)]
    return [(span, side) for span, side in bands if span.stop > span.start]


def window_attention(q: Tensor, k: Tensor, v: Tensor, layout: Layout, window: Grid) -> Tensor:
    """Attend over [batch, heads, prefix + patches, width].

    A patch sees its window and the prefix tokens; a prefix token sees everything. Edge windows are
    smaller instead of padded, so no mask is needed and the fused kernels apply.
    """
    grid, keep = layout.grid, layout.keep
    prefix = q.shape[2] - grid[0] * grid[1]
    maps = [x[:, :, prefix:].unflatten(2, grid) for x in (q, k, v)]
    strips = []
    for rows, h in _bands(grid[0], window[0]):
        regions = []
        for columns, w in _bands(grid[1], window[1]):
            queries, keys, values = (
                rearrange(x[:, :, rows, columns], "b n (y h) (x w) d -> (b y x) n (h w) d", h=h, w=w)
                for x in maps
            )
            count = len(queries) // len(q)
            keys, values = (
                torch.cat([repeat(whole[:, :, :prefix], "b n p d -> (b r) n p d", r=count), local], 2)
                for whole, local in ((k, keys), (v, values))
            )
            mask = layout.within((h, w), q, prefix, 0, count)
            out = F.scaled_dot_product_attention(queries, keys, values, mask)
            across = (columns.stop - columns.start) // w
            regions.append(rearrange(out, "(b y x) n (h w) d -> b n (y h) (x w) d", b=len(q), x=across, h=h))
        strips.append(torch.cat(regions, 3))
    patches = torch.cat(strips, 2).flatten(2, 3)
    if not prefix:
        return patches
    return torch.cat([F.scaled_dot_product_attention(q[:, :, :prefix], k, v, keep), patches], 2)
