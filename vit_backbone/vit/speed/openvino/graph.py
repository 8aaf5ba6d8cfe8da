"""A range of blocks as one graph, for one image."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from ...block import Block
from .attention import Inputs, attend
from .layers import activate, linear
from .package import Node, op, ov


def build_graph(
    blocks: Sequence[Block], example: dict[str, Tensor], fixed: bool, in_int8: bool, bfloat16: bool
) -> Any:
    """`example` holds "tokens" [1, tokens, width] and `attention_inputs`. `fixed` keeps its shapes."""
    inputs = {}
    for name, value in example.items():
        shape = list(value.shape) if fixed else [-1] * value.ndim
        if name in ("tokens", "cos", "sin") and not fixed:
            shape = [*value.shape[:-2], -1, value.shape[-1]]
        inputs[name] = op.parameter(ov.PartialShape(shape), value.numpy().dtype.type, name=name)
        inputs[name].output(0).set_names({name})
    x = inputs["tokens"]
    for block in blocks:
        # The first block stays in floats. Beside bfloat16, int8 pays only in the layers that widen tokens.
        layers = ("qkv", "fc1") if bfloat16 else ("qkv", "proj", "fc1", "fc2")
        x = _block(block, x, inputs, layers if in_int8 and block.index else (), bfloat16)
    return ov.Model([x], list(inputs.values()))


def _block(block: Block, x: Node, inputs: Inputs, in_int8: Sequence[str], bfloat16: bool) -> Node:
    def run(x: Node, norm: nn.Module, name: str, scale: Tensor | None, parts: int = 1) -> list[Node]:
        return linear(x, norm, getattr(block, name), scale, parts, name in in_int8)

    q, k, v = run(x, block.norm1, "qkv", None, 3)
    mixed = attend(q, k, v, block.heads, block.proj.in_features, inputs, bfloat16)
    x = op.add(x, *run(mixed, block.attention_norm, "proj", block.scale1))
    hidden = run(x, block.norm2, "fc1", None, 2 if block.activation == "swiglu" else 1)
    return op.add(x, *run(activate(hidden, block.activation), block.mlp_norm, "fc2", block.scale2))
