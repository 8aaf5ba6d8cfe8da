"""Attention inside windows of the patch grid. A row or a column is a window too."""

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor

from .context import AttentionContext
from .spec import Grid


def _bands(length: int, window: int) -> list[tuple[slice, int]]:
    """An axis as its whole windows and the smaller one that is left: (span, window side)."""
    whole = length // window * window
    bands = [(slice(0, whole), window), (slice(whole, length), length - whole)]
    return [(span, side) for span, side in bands if span.stop > span.start]


def _window_bias(
    context: AttentionContext, prefix: int, rows: slice, columns: slice, window: Grid, count: int
) -> Tensor | None:
    """The attention bias for the `count` windows that tile a region of each image."""
    bias = None
    if context.key_bias is not None:
        region = context.key_bias[:, prefix:].unflatten(1, context.grid)[:, rows, columns]
        local = rearrange(region, "b (y h) (x w) -> (b y x) (h w)", h=window[0], w=window[1])
        bias = torch.cat([context.key_bias[:, :prefix].repeat_interleave(count, 0), local], 1)[:, None, None]
    if context.relative_bias is not None:
        pairs = F.pad(context.bias_between_patches(window), (prefix, 0))
        pairs = pairs if len(pairs) == 1 else pairs.repeat_interleave(count, 0)
        bias = pairs if bias is None else pairs + bias
    return bias


def window_attention(q: Tensor, k: Tensor, v: Tensor, context: AttentionContext, window: Grid) -> Tensor:
    """Attend over [batch, heads, prefix + patches, width].

    A patch sees its window and the prefix tokens; a prefix token sees everything. Edge windows are
    smaller instead of padded, so no mask is needed and the fused kernels apply.
    """
    grid, prefix = context.grid, q.shape[2] - context.patches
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
            bias = _window_bias(context, prefix, rows, columns, (h, w), count)
            bias = None if bias is None else bias.to(q.dtype)
            out = F.scaled_dot_product_attention(queries, keys, values, bias)
            across = (columns.stop - columns.start) // w
            regions.append(rearrange(out, "(b y x) n (h w) d -> b n (y h) (x w) d", b=len(q), x=across, h=h))
        strips.append(torch.cat(regions, 3))
    patches = torch.cat(strips, 2).flatten(2, 3)
    if not prefix:
        return patches
    bias = None if context.key_bias is None else context.key_bias[:, None, None].to(q.dtype)
    return torch.cat([F.scaled_dot_product_attention(q[:, :, :prefix], k, v, bias), patches], 2)
