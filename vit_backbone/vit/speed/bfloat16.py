"""Running in bfloat16 under torch."""

from contextlib import AbstractContextManager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor

from ...tensors import is_capturing
from . import cpu

_SCORES = 2**20  # computed at once, so that they stay in the cache
_TOKENS_IN_TRAINING = 2048  # the backward pass keeps every score, which the fused kernel does not


def is_native(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and cpu.BFLOAT16


def where_quicker(weight: Tensor) -> AbstractContextManager:
    """Autocast, if the weights are float32 on a device that multiplies bfloat16 itself."""
    if weight.dtype == torch.float32 and is_native(weight.device):
        return torch.autocast(weight.device.type, torch.bfloat16)
    return nullcontext()


def suits_products(q: Tensor) -> bool:
    """On a CPU, two plain products are twice as quick as torch's fused kernel, unless that can use AMX."""
    return (
        cpu.BFLOAT16
        and not cpu.AMX
        and q.device.type == "cpu"
        and q.dtype == torch.bfloat16
        and not is_capturing()
        and (not q.requires_grad or q.shape[2] <= _TOKENS_IN_TRAINING)
    )


def attention_by_products(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `scaled_dot_product_attention`, for [batch, heads, tokens, width] and a `bias` [batch, keys]."""
    # Softmax ignores what all keys share. Without it the scores are small, and lose less in rounding.
    inputs = (x.contiguous() for x in (q * q.shape[3] ** -0.5, k - k.mean(2, keepdim=True), v))
    biases = [None] * len(q) if bias is None else bias.to(q.dtype).expand(len(q), -1)
    rows, outputs = max(_SCORES // k.shape[2], 64), []
    for *heads, own_bias in zip(*inputs, biases):
        for query, key, value in zip(*heads):
            pieces = query.chunk(-(-len(query) // rows))
            outputs += [F.linear(piece, key, own_bias).softmax(-1) @ value for piece in pieces]
    return torch.cat(outputs).view(q.shape)
