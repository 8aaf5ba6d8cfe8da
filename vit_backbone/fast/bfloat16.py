"""Attention in bfloat16 on a CPU, where two plain products are twice as quick as torch's fused kernel."""

import torch
from torch import Tensor

from ..tensors import concatenate, is_capturing
from . import cpu

_SCORES = 2**20  # computed at once, so that they stay in the cache
_TOKENS_IN_TRAINING = 2048  # the backward pass keeps every score, which the fused kernel does not


def suits_products(q: Tensor) -> bool:
    """With AMX, torch's kernel has a path of its own."""
    return (
        cpu.BFLOAT16
        and not cpu.AMX
        and q.device.type == "cpu"
        and q.dtype == torch.bfloat16
        and not is_capturing()
        and (not q.requires_grad or q.shape[2] <= _TOKENS_IN_TRAINING)
    )


def attention_by_products(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """As `scaled_dot_product_attention`, for [batch, heads, tokens, width]."""
    # Softmax ignores what all keys share. Without it the scores are small, and lose less in rounding.
    keys = k - k.mean(2, keepdim=True)
    rows, heads = max(_SCORES // k.shape[2], 64), []
    for query, key, value in zip(*(x.flatten(0, 1).contiguous() for x in (q * q.shape[3] ** -0.5, keys, v))):
        pieces = query.chunk(-(-len(query) // rows))
        heads.append(concatenate([(piece @ key.T).softmax(-1) @ value for piece in pieces], 0))
    return torch.stack(heads).view(q.shape)
