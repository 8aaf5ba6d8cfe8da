"""Low-rank adapters on a ViT's blocks, through peft."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from torch import nn

from ..errors import InputError

_LAYERS = ("qkv", "proj", "fc1", "fc2")


@dataclass(frozen=True)
class LoRA:
    """The arguments of `ViT.add_lora`."""

    rank: int = 8
    alpha: float = 16.0
    dropout: float = 0.0
    layers: Sequence[str] = ("qkv", "proj")

    def __post_init__(self) -> None:
        is_list = isinstance(self.layers, list | tuple) and len(self.layers) > 0
        rules = {
            "rank": (type(self.rank) is int and self.rank > 0, "a whole number above 0"),
            "alpha": (isinstance(self.alpha, Real) and 0 < self.alpha < float("inf"), "a number above 0"),
            "dropout": (isinstance(self.dropout, Real) and 0 <= self.dropout < 1, "in [0, 1)"),
            "layers": (is_list and all(name in _LAYERS for name in self.layers), f"a list from {_LAYERS}"),
        }
        for name, (holds, rule) in rules.items():
            if not holds:
                raise InputError(f"LoRA's {name} must be {rule}, not {getattr(self, name)!r}.")

    @property
    def scale(self) -> float:
        return self.alpha / self.rank


def add_adapters(blocks: nn.Module, lora: LoRA, layers: Sequence[str] = ()) -> None:
    """`layers` are for a model that is no ViT, and so has other names than `lora.layers`."""
    try:
        from peft import LoraConfig, inject_adapter_in_model
    except ImportError as error:
        raise InputError('LoRA needs peft. In the checkout, run: pip install ".[lora]"') from error
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,  # type: ignore[arg-type]
        lora_dropout=lora.dropout,
        target_modules=list(layers or lora.layers),
    )
    inject_adapter_in_model(config, blocks)


def fold_adapters(blocks: nn.Module) -> None:
    """Add each adapter to its layer's weight, and put the plain layer back."""
    from peft.tuners.lora import LoraLayer

    for parent in list(blocks.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, LoraLayer):
                layer.merge()
                setattr(parent, name, layer.get_base_layer())
    del blocks.peft_config  # peft's mark on a module that has adapters
