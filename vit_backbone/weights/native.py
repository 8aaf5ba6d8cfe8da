"""Our own format: the encoder's state, plus its spec as JSON in a byte tensor.

A tensor is the one thing that every checkpoint tool carries along, so the spec survives inside a
detector's checkpoint too.
"""

import json
from dataclasses import asdict

import torch
from torch import Tensor

from ..errors import InputError
from ..vit.spec import ViTSpec
from .sources import State

VERSION = 1
SPEC_KEY = "spec_json"
# Written only when in use, so that older releases open every model that they can run, and refuse the others.
_OPTIONAL_FIELDS = ("rotary_span", "attention_norm", "mlp_norm", "norm_after_pool")


def encode_spec(spec: ViTSpec) -> Tensor:
    fields = {name: value for name, value in asdict(spec).items() if value or name not in _OPTIONAL_FIELDS}
    text = json.dumps({"version": VERSION, "spec": fields})
    return torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu")


def decode_spec(encoded: Tensor, source: str) -> ViTSpec:
    try:
        stored = json.loads(bytes(encoded.to(torch.uint8).tolist()))
        version, fields = stored["version"], stored["spec"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{source}: tensor {SPEC_KEY} is damaged. Use another copy of the file.") from error
    if version != VERSION:
        raise InputError(
            f"{source} has weights format {version}, newer than {VERSION}. Upgrade vit-backbone."
        )
    return ViTSpec().changed(**fields)


def read_native(state: State, prefix: str, source: str) -> tuple[ViTSpec, State]:
    """The ViT under `prefix`."""
    own = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
    return decode_spec(own.pop(SPEC_KEY), source), own
