"""How a library names a ViT's tensors, and strict access to them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError
from ..spec import Grid
from .families import FAMILIES
from .sources import Checkpoint, State


@dataclass
class Description:
    """What a library's config says of an encoder, beyond its tensors."""

    family: str
    fields: dict[str, Any] = field(default_factory=dict)  # of the spec
    absent_biases: set[str] = field(default_factory=set)  # layers that may have none
    likely_grid: Grid | None = None  # of the position table, if its length agrees


def require_family(family: str | None, source: str) -> str:
    if family is None:
        raise InputError(
            f"{source} has no config.json, and its tensors do not show which mean, std and "
            f"activation it was trained with. Pass family= one of {', '.join(FAMILIES)}."
        )
    return family


@dataclass(frozen=True)
class Layout:
    """A library's format: regular expressions over its tensor names, and the reader of its config."""

    anchor: str  # the patch projection's weight, which marks where an encoder sits in a checkpoint
    block: str  # the start of a block's tensors, with the index as its one group
    top: dict[str, str]  # pattern -> our name
    inner: dict[str, str]  # the same inside a block
    heads: str  # tensors of task heads and pre-training, which an encoder does not use
    # Its last two arguments are the family and the fields of the spec that the user gave.
    describe: Callable[[Checkpoint, "Tensors", str | None, dict[str, Any]], Description]

    def rename(self, key: str) -> str | None:
        rules, start = self.top, ""
        if match := re.match(self.block, key):
            rules, start, key = self.inner, f"blocks.{match[1]}.", key[match.end() :]
        for pattern, ours in rules.items():
            if match := re.fullmatch(rf"(?:{pattern})(?P<kind>\.weight|\.bias)?", key):
                return start + ours + (match["kind"] or "")
        return None


def list_briefly(names: list[str]) -> str:
    """The first five names, and how many follow."""
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


class Tensors:
    """A checkpoint's encoder tensors under our names. Each must be taken once, with the right shape."""

    def __init__(self, source: str, state: State, prefix: str, layout: Layout) -> None:
        self.source = source
        self.values: State = {}
        self.names: dict[str, str] = {}
        for key, value in state.items():
            local = key.removeprefix(prefix)
            if key.startswith(prefix) and not re.match(layout.heads, local):
                ours = layout.rename(local)
                ours = ours if ours and ours not in self.values else f"?{key}"
                self.values[ours], self.names[ours] = value, key
        self.prefix, self._layout = prefix, layout
        if "registers" in self and not self.values["registers"].numel():
            del self.values["registers"]
        if not self.in_blocks("gate.weight"):  # without a gate, "up" is simply the MLP's first layer
            for table in (self.values, self.names):
                for name in [name for name in table if re.match(r"blocks\.\d+\.up\.", name)]:
                    table[name.replace(".up.", ".fc1.")] = table.pop(name)  # type: ignore[assignment]

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def in_blocks(self, name: str) -> bool:
        return any(re.fullmatch(rf"blocks\.\d+\.{name}", key) for key in self.values)

    @property
    def is_gated(self) -> bool:
        """Whether the MLP has a gate, apart or fused into its first layer."""
        first, last = (self.values.get(f"blocks.0.{name}.weight") for name in ("fc1", "fc2"))
        fused = first is not None and last is not None and first.shape[:1] == (2 * last.shape[-1],)
        return fused or self.in_blocks("gate.weight")

    @property
    def patch(self) -> int:
        return self.peek("patch_embed.weight", 4).shape[-1]

    @property
    def depth(self) -> int:
        return 1 + max((int(k.split(".")[1]) for k in self.values if k.startswith("blocks.")), default=0)

    def peek(self, name: str, *ranks: int) -> Tensor:
        if name not in self.values:
            raise InputError(
                f"{self.source}: tensor {self._spelling(name)} is missing. Use a complete checkpoint."
            )
        if ranks and self.values[name].ndim not in ranks:
            raise self.misshapen(name, f"{ranks[0]} axes")
        return self.values[name]

    def take(self, name: str, *shape: int) -> Tensor:
        """Remove and return a tensor. Leading axes of length 1 do not count."""
        value = self.peek(name)
        if (1,) * (4 - value.ndim) + tuple(value.shape) != (1,) * (4 - len(shape)) + shape:
            raise self.misshapen(name, str(list(shape)))
        if not value.is_floating_point() or not torch.isfinite(value).all():
            raise InputError(
                f"{self.source}: tensor {self.names[name]} must hold finite floats. "
                "Quantised or diverged checkpoints cannot be loaded."
            )
        return self.values.pop(name).reshape(shape).float()

    def misshapen(self, name: str, expected: str) -> InputError:
        return InputError(
            f"{self.source}: tensor {self.names[name]} has shape {list(self.values[name].shape)}, "
            f"but the model needs {expected}. Check that the weights and their config belong together."
        )

    def finish(self) -> None:
        if self.values:
            raise InputError(
                f"{self.source}: left-over tensor {list_briefly([self.names[key] for key in self.values])}. "
                "The checkpoint has parts that this architecture lacks, so its tokens would be wrong."
            )

    def _spelling(self, name: str) -> str:
        """The library's name for an absent tensor, taken from a sibling where there is one."""
        stem, _, kind = name.rpartition(".")
        for other in ("weight", "bias"):
            if f"{stem}.{other}" in self.names:
                return self.names[f"{stem}.{other}"].removesuffix(other) + kind
        if match := re.match(r"blocks\.(\d+)(\..*)", name):
            for ours, theirs in self.names.items():
                if re.fullmatch(rf"blocks\.\d+{re.escape(match[2])}", ours):
                    return self.prefix + re.sub(r"\d+", match[1], theirs.removeprefix(self.prefix), count=1)
        patterns = [p for p, ours in self._layout.top.items() if name.startswith(ours)]
        return (
            " or ".join(self.prefix + p.replace("\\", "") for p in patterns[0].split("|"))
            if patterns
            else name
        )
