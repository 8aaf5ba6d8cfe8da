"""A state with low-rank adapters, under peft's names, to a plain state and back. Neither needs peft."""

import torch

from ...errors import InputError
from .sources import State

_BASE, _DOWN, _UP = ".base_layer.", ".lora_A.default.weight", ".lora_B.default.weight"


def is_adapter(name: str) -> bool:
    return name.endswith((_DOWN, _UP))


def merge_adapters(state: State, scale: float, source: str) -> State:
    """Each adapted weight becomes `weight + scale * up @ down`."""
    merged = {key.replace(_BASE, "."): value for key, value in state.items()}
    for layer in [key.removesuffix(_BASE + "weight") for key in state if key.endswith(_BASE + "weight")]:
        weight = merged[layer + ".weight"]
        down, up = (merged.pop(layer + name, weight.new_empty(0)) for name in (_DOWN, _UP))
        if (
            (up.ndim, down.ndim) != (2, 2)
            or up.shape[1] != len(down)
            or (len(up), down.shape[1]) != weight.shape
        ):
            raise InputError(
                f"{source}: tensor {layer + _DOWN} or {layer + _UP} is missing or misshapen. "
                "Use a complete checkpoint."
            )
        merged[layer + ".weight"] = torch.addmm(weight.float(), up.float(), down.float(), alpha=scale)
    return merged


def with_idle_adapters(plain: State, adapted: State) -> State:
    """A plain state under the names of `adapted`, with adapters that add nothing yet."""
    names = {key.replace(_BASE, "."): key for key in adapted}
    idle = {
        key: torch.zeros_like(value) if key.endswith(_UP) else value
        for key, value in adapted.items()
        if is_adapter(key)
    }
    return idle | {names.get(key, key): value for key, value in plain.items()}
