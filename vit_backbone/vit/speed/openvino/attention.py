"""Dense and sparse attention as graph nodes, and the inputs that they need for one image."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...context import HIDDEN
from ..clusters import total
from ..sparse import SparseContext, Tiles
from .layers import integers, number
from .package import Node, op

Inputs = dict[str, Node]
_FIRST, _SECOND = np.int32(0), np.int32(1)


def attention_inputs(context: SparseContext, length: int) -> dict[str, Tensor]:
    """For one image of `length` tokens. Which names it holds decides which graph runs."""
    inputs = {}
    if context.key_bias is not None:
        inputs["key_bias"] = context.key_bias[0]
    if context.rotary is not None:
        cos, sin = (part[0] for part in context.rotary)
        inputs |= {"cos": torch.cat([cos, cos], 1), "sin": torch.cat([-sin, sin], 1)}
    if context.tiles is not None:
        inputs = {"key_bias": torch.zeros(length)} | inputs | _tile_inputs(context, context.tiles, length)
    return {name: (x.float() if x.is_floating_point() else x.int()) for name, x in inputs.items()}


def _tile_inputs(context: SparseContext, tiles: Tiles, length: int) -> dict[str, Tensor]:
    """Tokens are counted from the start of the sequence. Sizes are integers, which bfloat16 cannot round."""
    groups, prefix = tiles.groups[0], length - tiles.groups.shape[1]
    sizes = torch.ones(len(groups)) if context.sizes is None else context.sizes[0]
    totals, queries = total(sizes[None], tiles.groups, tiles.pooled)[0], prefix + tiles.queries[0]
    pooling = torch.zeros(tiles.pooled, length)  # OpenVINO's embedding bags need fixed shapes
    pooling[groups, torch.arange(prefix, length)] = sizes / totals[groups]
    always_read = torch.zeros(len(queries), length).scatter(1, queries, -HIDDEN)
    always_read[:, :prefix] = -HIDDEN
    inputs = {
        "queries": queries,
        "slots": torch.cat([torch.arange(prefix), prefix + tiles.slots[0]]),
        "always_read": always_read,
        "patch_bias": F.pad(sizes.log(), (prefix, 0), value=HIDDEN),
        "exact": torch.zeros(prefix + tiles.exact),  # only its length counts, so that fixed shapes stay fixed
        "groups": F.pad(groups, (prefix, 0)),
        "minus_sizes": F.pad(-sizes, (prefix, 0)).int(),
        "totals": totals.int().expand(len(queries), -1),
        "pooling": pooling,
        "pooled_rows": length + torch.arange(tiles.pooled).expand(len(queries), -1),
    }
    return inputs | ({"prefix": torch.arange(prefix)} if prefix else {})


def attend(q: Node, k: Node, v: Node, heads: int, width: int, inputs: Inputs, bfloat16: bool) -> Node:
    """Queries, keys and values [1, tokens, width] to the same shape."""
    q, k, v = (op.reshape(x, integers(1, -1, heads, width // heads), False) for x in (q, k, v))
    if "cos" in inputs:
        q, k = _rotate(q, inputs), _rotate(k, inputs)
    if bfloat16:  # softmax ignores what all keys share; without it the scores are small, and round less
        k = op.subtract(k, op.reduce_mean(k, integers(1), True))
    out = _sparse(q, k, v, heads, width, inputs) if "queries" in inputs else _dense(q, k, v, inputs)
    return op.reshape(out, integers(1, -1, width), False)


def _swap_heads_and_tokens(x: Node) -> Node:
    return op.transpose(x, integers(0, 2, 1, 3))


def _scale(x: Node) -> Node:
    return number(x.get_output_partial_shape(0)[3].get_length() ** -0.5)


def _attention(q: Node, k: Node, v: Node, bias: Node | None) -> Node:
    """For [batch, tokens, heads, head width]."""
    by_head, mask = map(_swap_heads_and_tokens, (q, k, v)), number(0) if bias is None else bias
    return _swap_heads_and_tokens(op.scaled_dot_product_attention(*by_head, mask, _scale(q)))


def _rotate(x: Node, inputs: Inputs) -> Node:
    first, second = op.split(x, np.int32(3), 2).outputs()
    cos, sin = (op.unsqueeze(inputs[name], integers(0, 2)) for name in ("cos", "sin"))
    return op.add(op.multiply(x, cos), op.multiply(op.concat([second, first], 3), sin))


def _dense(q: Node, k: Node, v: Node, inputs: Inputs) -> Node:
    bias = op.unsqueeze(inputs["key_bias"], integers(0, 1, 2)) if "key_bias" in inputs else None
    return _attention(q, k, v, bias)


def _sparse(q: Node, k: Node, v: Node, heads: int, width: int, inputs: Inputs) -> Node:
    """As `sparse_attention`, for [1, tokens, heads, head width]. Returns [tokens, heads, head width]."""
    shape = integers(-1, heads, width // heads)

    def with_pooled(x: Node) -> Node:
        x = op.reshape(x, integers(-1, width), False)
        return op.reshape(op.concat([x, op.matmul(inputs["pooling"], x, False, False)], 0), shape, False)

    queries = op.gather(op.reshape(q, shape, False), inputs["queries"], _FIRST)
    exact = _exact_keys(queries, k, inputs)
    reads = op.concat([exact, inputs["pooled_rows"]], 1)
    keys, values = (op.gather(with_pooled(x), reads, _FIRST) for x in (k, v))
    out = op.reshape(_attention(queries, keys, values, _bias_of_reads(exact, inputs)), shape, False)
    if "prefix" in inputs:
        first = _dense(op.gather(q, inputs["prefix"], _SECOND), k, v, inputs)
        out = op.concat([op.reshape(first, shape, False), out], 0)
    return op.gather(out, inputs["slots"], _FIRST)


def _exact_keys(queries: Node, k: Node, inputs: Inputs) -> Node:
    """[tiles, exact]: the prefix, a tile's own tokens, and those that its mean query attends to most."""
    means = op.transpose(op.reduce_mean(queries, integers(1)), integers(1, 0, 2))
    scores = op.matmul(
        op.multiply(means, _scale(k)), op.squeeze(_swap_heads_and_tokens(k), integers(0)), False, True
    )
    weights = op.reduce_sum(op.softmax(op.add(scores, inputs["patch_bias"]), 2), integers(0))
    return op.topk(
        op.add(weights, inputs["always_read"]),
        op.squeeze(op.shape_of(inputs["exact"]), _FIRST),
        1,
        "max",
        "none",
    ).output(1)


def _bias_of_reads(exact: Node, inputs: Inputs) -> Node:
    """A pooled key weighs as much as those of its patches that the tile does not read exactly."""
    groups, taken, bias = (
        op.gather(inputs[name], exact, _FIRST) for name in ("groups", "minus_sizes", "key_bias")
    )
    rest = op.convert(op.scatter_elements_update(inputs["totals"], groups, taken, _SECOND, "sum"), np.float32)
    pooled = op.select(op.greater(rest, number(0.5)), op.log(op.maximum(rest, number(1))), number(HIDDEN))
    return op.unsqueeze(op.concat([bias, pooled], 1), integers(1, 2))
