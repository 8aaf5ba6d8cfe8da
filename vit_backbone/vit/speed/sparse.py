"""Sparse attention: a tile of queries reads the keys that matter to it exactly, and the rest pooled."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...internals import as_constant
from ...tensors import concatenate
from ..context import AttentionContext
from ..spec import Grid
from .bfloat16 import attention_by_products, suits_products
from .clusters import average, match, take, total

_TILE = 192  # queries, at least: below this, torch's CPU kernel is a fifth slower
_CPU_KEYS = 8192  # gathered at once, so that they stay in the shared cache


class Tiles(NamedTuple):
    """The plan of sparse attention."""

    queries: Tensor  # [batch, tiles, queries a tile]: neighbouring patch tokens
    slots: Tensor  # [batch, patch tokens]: where each is in the flattened `queries`
    groups: Tensor  # [batch, patch tokens]: the pooled key that stands for each
    pooled: int  # keys that stand for groups
    exact: int  # keys that a tile reads one by one


@dataclass(frozen=True)
class SparseContext(AttentionContext):
    """The context of a sequence whose patches may have been merged, and may attend sparsely."""

    sizes: Tensor | None = None  # [batch, patch tokens]: how many patches each merged token stands for
    tiles: Tiles | None = None


def plan_tiles(features: Tensor, sizes: Tensor, places: Tensor, grid: Grid, keys: float) -> Tiles | None:
    """Tiles for tokens at `places` [batch, tokens, 2], or None where dense attention is as quick.

    A query reads `keys` times the square root of the token count.
    """
    count = features.shape[1]
    tiles = max(count // _TILE, 1)
    length = math.ceil(count / tiles)
    budget = max(round(as_constant(keys) * math.sqrt(count)), length * 3 // 2)
    if budget > 0.5 * count:
        return None
    # A path that snakes down and up vertical strips, cut into equal lengths, gives nearly square tiles.
    strips = max(round(math.sqrt(tiles * grid[1] / grid[0])), 1)
    row, column = places.unbind(-1)
    strip = (column * (strips / grid[1])).floor()
    path = (strip * 2 * grid[0] + torch.where(strip % 2 == 0, row, -row)).argsort(stable=True)
    queries = torch.cat([path, path[:, 2 * count - tiles * length :]], 1).unflatten(1, (tiles, length))
    pooled = budget * 3 // 10
    seeds = pooled * 9 // 10
    groups = match(features, sizes, seeds).groups(pooled - seeds)
    return Tiles(queries, path.argsort(), groups, pooled, budget - pooled)


@torch.no_grad()
def _exact_keys(queries: Tensor, keys: Tensor, sizes: Tensor, tiles: Tiles) -> Tensor:
    """[batch, tiles, exact]: a tile's own tokens, and those that its mean query attends to most."""
    means = queries.mean(2).transpose(1, 2) * queries.shape[-1] ** -0.5
    scores = (means @ keys.mT + sizes.log()[:, None, None]).softmax(-1).sum(1)
    return scores.scatter(2, tiles.queries, torch.inf).topk(tiles.exact, sorted=False).indices


def sparse_attention(q: Tensor, k: Tensor, v: Tensor, context: SparseContext) -> Tensor:
    """Attend over [batch, heads, prefix + patch tokens, width]. The prefix sees, and is seen by, all."""
    tiles = context.tiles
    assert tiles is not None
    (batch, heads, length, _), count = q.shape, tiles.groups.shape[1]
    prefix, rows = length - count, tiles.queries.shape[1]
    sizes = torch.ones_like(tiles.groups, dtype=torch.float32) if context.sizes is None else context.sizes
    queries = take(q.transpose(1, 2).flatten(2), prefix + tiles.queries).unflatten(-1, (heads, -1))
    exact = _exact_keys(queries, k[:, :, prefix:], sizes, tiles)

    table = q.new_empty(batch, tiles.pooled + length, 2, heads, q.shape[3])
    table[:, tiles.pooled :, 0], table[:, tiles.pooled :, 1] = k.transpose(1, 2), v.transpose(1, 2)
    table = table.flatten(2)
    patches = table[:, tiles.pooled + prefix :]
    table[:, : tiles.pooled] = average(
        patches.clone() if q.requires_grad else patches, sizes, tiles.groups, tiles.pooled
    )
    common = torch.arange(tiles.pooled + prefix, device=q.device).expand(batch, rows, -1)
    reads = torch.cat([common, tiles.pooled + prefix + exact], 2)

    # A pooled key weighs as much as those of its patches that the tile does not read exactly.
    read, group = (x.gather(1, exact.flatten(1)).view_as(exact) for x in (sizes, tiles.groups))
    rest = total(sizes, tiles.groups, tiles.pooled)[:, None].expand(-1, rows, -1).scatter_add(2, group, -read)
    first = sizes.new_zeros(batch, prefix) if context.key_bias is None else context.key_bias[:, :prefix]
    bias = torch.cat([rest.log(), first[:, None].expand(-1, rows, -1), read.log()], 2).to(q.dtype)

    step = max(_CPU_KEYS // reads.shape[2], 1) if q.device.type == "cpu" and not q.requires_grad else rows
    outputs = []
    for tile_queries, tile_reads, tile_bias in zip(*(x.split(step, 1) for x in (queries, reads, bias))):
        keys, values = (
            take(table, tile_reads).flatten(0, 1).unflatten(-1, (2, heads, -1)).permute(2, 0, 3, 1, 4)
        )
        own, own_bias = tile_queries.flatten(0, 1).transpose(1, 2), tile_bias.flatten(0, 1)
        if suits_products(own):
            out = attention_by_products(own, keys, values, own_bias)
        else:
            out = F.scaled_dot_product_attention(own, keys, values, own_bias[:, None, None])
        outputs.append(out.transpose(1, 2).reshape(batch, -1, heads * out.shape[-1]))
    patches = take(concatenate(outputs, 1), tiles.slots).unflatten(-1, (heads, -1))
    if prefix:
        out = F.scaled_dot_product_attention(q[:, :, :prefix], k, v, context.bias(q))
        patches = torch.cat([out.transpose(1, 2), patches], 1)
    return patches.transpose(1, 2)
