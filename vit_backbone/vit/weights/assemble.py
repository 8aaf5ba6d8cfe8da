"""From renamed tensors to the encoder's state."""

import math
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError
from ..spec import ViTSpec
from .families import FAMILIES
from .grid import find_grid
from .layout import Description, Tensors
from .rotations import check_stored_rotations, heads_of_stored_rotations, pairs_to_halves
from .sources import State

# Our name for a fused layer -> the parts that some libraries keep separately.
_FUSED = {"qkv": ("q", "k", "v"), "fc1": ("gate", "up")}


def infer_spec(tensors: Tensors, description: Description, changes: dict[str, Any]) -> ViTSpec:
    """The spec from the tensors' shapes, then the family, then what a config and the user say."""
    family, known = FAMILIES[description.family], description.fields | changes
    width = len(tensors.peek("patch_embed.weight", 4))
    registers = tensors.peek("registers", 3).shape[1] if "registers" in tensors else 0
    fields = {
        "width": width,
        "patch": tensors.patch,
        "depth": tensors.depth,
        "mlp_width": tensors.peek("blocks.0.fc2.weight", 2).shape[1],
        "heads": heads_of_stored_rotations(tensors, width) or family.usual_heads(width),
        "registers": registers + ("distillation" in tensors),
        "layer_scale": tensors.in_blocks("scale[12]"),
        "attention_norm": tensors.in_blocks("attention_norm.weight"),
        "mlp_norm": tensors.in_blocks("mlp_norm.weight"),
        "norm_after_pool": "pool_norm.weight" in tensors,
        **family.fields,
        **known,
    }
    if tensors.is_gated:
        fields["activation"] = "swiglu"
    if fields["heads"] is None:
        raise InputError(f"{tensors.source} does not say how many attention heads it has. Pass heads=N.")
    spec = ViTSpec().changed(**fields)
    if spec.positions != "learned" or "grid" in known:
        return spec
    table = _position_table(tensors).flatten(0, -2)
    source = f"{tensors.source}, tensor {tensors.names['positions']}"
    lengths = _prefix_positions(tensors, spec, description)
    return spec.changed(grid=find_grid(table, lengths, description.likely_grid, source))


def _position_table(tensors: Tensors) -> Tensor:
    if "positions.weight" in tensors:  # an nn.Embedding
        tensors.values["positions"] = tensors.values.pop("positions.weight")
        tensors.names["positions"] = tensors.names["positions.weight"]
    return tensors.peek("positions", 3, 2)


def _prefix_positions(tensors: Tensors, spec: ViTSpec, description: Description) -> list[int]:
    """How many rows of the table may belong to prefix tokens."""
    with_positions = int(spec.cls_token) + ("distillation" in tensors.names)
    without = [0] if spec.layer_scale or description.likely_grid else []  # as in DeiT-III and FlexiViT
    return list(dict.fromkeys([with_positions, *without, spec.prefix_length]))


def assemble(tensors: Tensors, spec: ViTSpec, description: Description) -> State:
    """Take every tensor. Biases that the model is known to lack become zeros."""
    state: State = {}
    width = spec.width
    absent_biases = description.absent_biases | set(FAMILIES[description.family].absent_biases)

    def layer(name: str, *shape: int) -> tuple[Tensor, Tensor]:
        weight = tensors.take(f"{name}.weight", *shape)
        lacks_bias = name.rpartition(".")[2] in absent_biases and f"{name}.bias" not in tensors
        return weight, torch.zeros(shape[0]) if lacks_bias else tensors.take(f"{name}.bias", shape[0])

    def put(name: str, *shape: int) -> None:
        state[f"{name}.weight"], state[f"{name}.bias"] = layer(name, *shape)

    def put_fused(block: str, name: str, rows: int, split: bool) -> None:
        if not split:
            return put(block + name, rows, width)
        parts = [layer(block + part, rows // len(_FUSED[name]), width) for part in _FUSED[name]]
        state[f"{block}{name}.weight"], state[f"{block}{name}.bias"] = map(torch.cat, zip(*parts))

    put("patch_embed", width, 3, spec.patch, spec.patch)
    state["patch_embed.weight"] = state["patch_embed.weight"].flatten(1)
    state.update(_tokens_and_positions(tensors, spec, description))
    if spec.input_norm:
        put("input_norm", width)
    split_qkv, split_mlp = tensors.in_blocks("q.weight"), tensors.in_blocks("gate.weight")
    separate_biases, masked_biases = tensors.in_blocks("q_bias"), tensors.in_blocks("bias_mask")
    for index in range(spec.depth):
        block = f"blocks.{index}."
        put(block + "norm1", width)
        put(block + "norm2", width)
        put_fused(block, "qkv", 3 * width, split_qkv)
        if separate_biases:
            q, v = tensors.take(block + "q_bias", width), tensors.take(block + "v_bias", width)
            state[block + "qkv.bias"] = torch.cat([q, torch.zeros(width), v])
        if masked_biases:
            state[block + "qkv.bias"] = state[block + "qkv.bias"] * tensors.take(
                block + "bias_mask", 3 * width
            )
        for name in ("qkv.weight", "qkv.bias") if spec.rotary_span else ():
            state[block + name] = pairs_to_halves(state[block + name], spec.heads)
        if spec.attention_norm:
            put(block + "attention_norm", width)
        put(block + "proj", width, width)
        put_fused(block, "fc1", spec.mlp_width * (2 if spec.activation == "swiglu" else 1), split_mlp)
        if spec.mlp_norm:
            put(block + "mlp_norm", spec.mlp_width)
        put(block + "fc2", width, spec.mlp_width)
        for scale in ("scale1", "scale2") if spec.layer_scale else ():
            state[block + scale] = tensors.take(block + scale, width)
    final_norm = "pool_norm" if "pool_norm.weight" in tensors else "norm"
    state["norm.weight"], state["norm.bias"] = layer(final_norm, width)
    check_stored_rotations(tensors, spec)
    tensors.finish()
    return state


def _tokens_and_positions(tensors: Tensors, spec: ViTSpec, description: Description) -> State:
    """A prefix token's position is a constant, so it is added to the token once, here."""
    distilled = "distillation" in tensors
    counts = {"cls": int(spec.cls_token), "distillation": distilled, "registers": spec.registers - distilled}
    tokens = [tensors.take(name, int(count), spec.width) for name, count in counts.items() if count]
    state = {"prefix": torch.cat(tokens)} if tokens else {}
    if spec.positions == "learned":
        patches, options = math.prod(spec.grid), _prefix_positions(tensors, spec, description)
        extra = _position_table(tensors).shape[-2] - patches
        extra = extra if extra in options else options[0]
        table = tensors.take("positions", extra + patches, spec.width)
        state["positions.table"] = table[extra:].unflatten(0, spec.grid).clone()
        if extra:
            state["prefix"][:extra] += table[:extra]
    return state
