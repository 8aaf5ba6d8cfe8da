"""Our own format: the encoder's state, plus its spec as JSON in a byte tensor.

A tensor is the one thing that every checkpoint tool carries along, so the spec survives inside a
detector's checkpoint too.
"""

import json
from dataclasses import asdict

import torch
from torch import Tensor

from ...errors import InputError
from ..spec import ViTSpec
from .adapters import merge_adapters
from .sources import State

VERSION = 1
SPEC_KEY = "spec_json"
# Written only when in use, so that older releases open every model that they can run, and refuse the others.
_OPTIONAL_FIELDS = ("rotary_span", "attention_norm", "mlp_norm", "norm_after_pool")


def encode_spec(spec: ViTSpec, lora_scale: float | None = None) -> Tensor:
    """`lora_scale` is for a state with low-rank adapters: the factor on what they add."""
    fields = {name: value for name, value in asdict(spec).items() if value or name not in _OPTIONAL_FIELDS}
    adapters = {} if lora_scale is None else {"lora_scale": lora_scale}
    text = json.dumps({"version": VERSION, "spec": fields, **adapters})
    return torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu")


def decode_spec(encoded: Tensor, source: str) -> tuple[ViTSpec, float | None]:
    """The arguments of `encode_spec`."""
    try:
        stored = json.loads(bytes(encoded.to(torch.uint8).tolist()))
        version, fields = stored["version"], stored["spec"]
        lora_scale = float(stored["lora_scale"]) if "lora_scale" in stored else None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{source}: tensor {SPEC_KEY} is damaged. Use another copy of the file.") from error
    if version != VERSION:
        raise InputError(
            f"{source} has weights format {version}, newer than {VERSION}. Upgrade vit-backbone."
        )
    return ViTSpec().changed(**fields), lora_scale


def read_native(state: State, prefix: str, source: str) -> tuple[ViTSpec, State]:
    """The ViT under `prefix`, with any adapters merged."""
    tensors = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
    spec, lora_scale = decode_spec(tensors.pop(SPEC_KEY), source)
    return spec, tensors if lora_scale is None else merge_adapters(tensors, lora_scale, source)
