"""Find the encoder in a checkpoint and convert it."""

from typing import Any

from ...errors import InputError
from ..spec import ViTSpec
from . import mmpretrain_layout, timm_layout, transformers_layout
from .assemble import assemble, infer_spec
from .families import FAMILIES
from .layout import Description, Tensors
from .locate import Location, locate
from .native import SPEC_KEY, read_native
from .sources import Checkpoint, State

_LAYOUTS = {
    "transformers": transformers_layout.LAYOUT,
    "timm": timm_layout.LAYOUT,
    "mmpretrain": mmpretrain_layout.LAYOUT,
}
_ANCHORS = {"ours": SPEC_KEY} | {library: layout.anchor for library, layout in _LAYOUTS.items()}


def convert(
    checkpoint: Checkpoint, family: str | None, prefix: str | None, changes: dict[str, Any]
) -> tuple[ViTSpec, State]:
    if family is not None and family not in FAMILIES:
        raise InputError(f"family must be one of {', '.join(FAMILIES)}, not {family!r}.")
    place = find_encoder(checkpoint, prefix)
    if place.library == "ours":
        spec, state = read_native(checkpoint.states[place.path], place.prefix, checkpoint.name)
        return spec.changed(**changes), state
    tensors, description, spec = read_spec(checkpoint, place, family, changes)
    return spec, assemble(tensors, spec, description)


def find_encoder(checkpoint: Checkpoint, prefix: str | None) -> Location:
    return locate(checkpoint, _ANCHORS, prefix)


def read_spec(
    checkpoint: Checkpoint, place: Location, family: str | None, changes: dict[str, Any]
) -> tuple[Tensors, Description, ViTSpec]:
    """What another library's encoder is. Where a config describes it, no tensor's values are read."""
    layout = _LAYOUTS[place.library]
    tensors = Tensors(checkpoint.name, checkpoint.states[place.path], place.prefix, layout)
    description = layout.describe(checkpoint, tensors, family, changes)
    spec = infer_spec(tensors, description, changes)
    has_positions = spec.positions in ("learned", "rotary") or (spec.positions == "none" and spec.rotary_span)
    if spec.stem != "patch" or spec.positions_at != "input" or not has_positions:
        raise InputError(
            f"{checkpoint.name} has no weights for that stem or those positions. "
            "Build the variant untrained: ViT(spec), or pretrained=None in a config."
        )
    return tensors, description, spec
