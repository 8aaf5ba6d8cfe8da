"""A range of blocks as one graph, for one image with any number of tokens."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...block import Block
from .attention import Inputs, attend
from .layers import Affine, activate, int8_by_token, linear, standardised
from .package import Node, op, ov

Samples = Mapping[nn.Module, Tensor]  # inputs [tokens, width] of the layers that run in int8


def build_graph(blocks: Sequence[Block], example: dict[str, Tensor], samples: Samples, bfloat16: bool) -> Any:
    """`example` holds "tokens" [1, tokens, width] and what `attention_inputs` gives."""
    inputs = {}
    for name, value in example.items():
        shape = [-1] * value.ndim
        if name in ("tokens", "cos", "sin"):
            shape = [*value.shape[:-2], -1, value.shape[-1]]
        inputs[name] = op.parameter(ov.PartialShape(shape), value.numpy().dtype.type, name=name)
        inputs[name].output(0).set_names({name})
    x = inputs["tokens"]
    for block in blocks:
        x = _block(block, x, inputs, samples, bfloat16)
    return ov.Model([x], list(inputs.values()))


def _block(block: Block, x: Node, inputs: Inputs, samples: Samples, bfloat16: bool) -> Node:
    def run(
        x: Node, norm: nn.Module, layer: nn.Linear, parts: int = 1, scale: Tensor | None = None
    ) -> list[Node]:
        folded, sample = Affine(layer.weight, layer.bias).after(norm).scaled(scale), samples.get(layer)
        if sample is not None and isinstance(norm, nn.LayerNorm):
            sample = (sample - norm.bias) / norm.weight.abs().clamp(min=1e-6).copysign(norm.weight)
        return linear(standardised(x, norm), folded, parts, sample)

    if block.proj in samples and isinstance(block.attention_norm, nn.Identity):
        # Attention averages the values, so they bound its output. The sample's own output is too tame.
        values = F.linear(samples[block.qkv], block.qkv.weight, block.qkv.bias).chunk(3, 1)[2]
        samples = {**samples, block.proj: values}
    width = block.proj.in_features
    query_scale = F.pad(torch.full((width,), (width // block.heads) ** -0.5), (0, 2 * width), value=1.0)
    q, k, v = run(x, block.norm1, block.qkv, 3, query_scale)
    mixed = attend(q, k, v, block.heads, width, inputs, bfloat16)
    x = op.add(x, *run(mixed, block.attention_norm, block.proj, scale=block.scale1))
    hidden = activate(
        run(x, block.norm2, block.fc1, 2 if block.activation == "swiglu" else 1), block.activation
    )
    # Beside bfloat16, int8 saves too little to pay for measuring each token.
    if block.fc1 in samples and not bfloat16:
        last = Affine(block.fc2.weight, block.fc2.bias).after(block.mlp_norm).scaled(block.scale2)
        return op.add(x, int8_by_token(standardised(hidden, block.mlp_norm), last, _floor(block)))
    return op.add(x, *run(hidden, block.mlp_norm, block.fc2, scale=block.scale2))


def _floor(block: Block) -> float | None:
    """The least input of the MLP's second layer, if there is one: every GELU stays above it."""
    return None if block.activation == "swiglu" or isinstance(block.mlp_norm, nn.LayerNorm) else -0.171
