"""Find the encoder in a checkpoint and convert it."""

import re
import warnings
from typing import Any

from ..errors import InputError
from ..vit.spec import ViTSpec
from . import mmpretrain_layout, timm_layout, transformers_layout
from .assemble import assemble, infer_spec
from .families import FAMILIES
from .layout import Layout, Tensors, some
from .native import SPEC_KEY, decode_spec
from .sources import Checkpoint, State

_NATIVE = Layout(anchor=SPEC_KEY, block="", top={}, inner={}, heads="")
_LAYOUTS = (_NATIVE, transformers_layout.LAYOUT, timm_layout.LAYOUT, mmpretrain_layout.LAYOUT)
_ABSENT_BIASES = {"clip": {"patch_embed"}, "openai_clip": {"patch_embed"}, "dinov3": {"k", "qkv"}}


def convert(
    checkpoint: Checkpoint, family: str | None, prefix: str | None, changes: dict[str, Any]
) -> tuple[ViTSpec, State]:
    if family is not None and family not in FAMILIES:
        raise InputError(f"family must be one of {', '.join(FAMILIES)}, not {family!r}.")
    described = transformers_layout.family_of(checkpoint)
    prefix, layout = _locate(checkpoint, prefix)
    if layout is _NATIVE:
        state = {k.removeprefix(prefix): v for k, v in checkpoint.state.items() if k.startswith(prefix)}
        return decode_spec(state.pop(SPEC_KEY), checkpoint.name).changed(**changes), state

    tensors = Tensors(checkpoint.name, checkpoint.state, prefix, layout)
    if layout is timm_layout.LAYOUT:
        described = timm_layout.family_of(checkpoint, tensors)
    elif described is None and tensors.in_blocks("scale1"):
        described = "dinov2" if "positions" in tensors else "dinov3"
    if family is None and "mean" not in changes:
        _warn_of_doubts(checkpoint)
    family = family or described
    if family is None:
        raise InputError(
            f"{checkpoint.name} has no config.json, and its tensors do not show which mean, std and "
            f"activation it was trained with. Pass family= one of {', '.join(FAMILIES)}."
        )
    fields: dict[str, Any] = {}
    if layout is timm_layout.LAYOUT:
        fields = timm_layout.describe(checkpoint, family, tensors, prefix)
    elif layout is transformers_layout.LAYOUT:
        gated, registers = tensors.in_blocks("gate.weight"), "registers" in tensors
        fields = transformers_layout.describe(checkpoint, family, gated, registers)
    spec = infer_spec(tensors, family, fields | changes)
    if spec.stem != "patch" or spec.positions_at != "input" or spec.positions not in ("learned", "rotary"):
        raise InputError(
            f"{checkpoint.name} has no weights for that stem or those positions. "
            "Build the variant untrained: ViT(spec), or pretrained=None in a config."
        )
    absent = _ABSENT_BIASES.get(family, set()) | transformers_layout.absent_biases(checkpoint)
    return spec, assemble(tensors, spec, absent)


def _warn_of_doubts(checkpoint: Checkpoint) -> None:
    config, doubt = checkpoint.config, None
    if config.get("model_type") == "vit" and not checkpoint.preprocessor:
        doubt = (
            "has no preprocessor_config.json, so mean and std are taken as 0.5. Pass mean= and std= if not"
        )
    elif (
        config.get("pretrained_cfg", {}).get("tag") == "openai" and "quickgelu" not in config["architecture"]
    ):
        doubt = "runs with exact GELU, as in timm, but was trained with QuickGELU. Pass family='openai_clip'"
    if doubt:
        warnings.warn(f"{checkpoint.name} {doubt}.", stacklevel=4)


def _locate(checkpoint: Checkpoint, prefix: str | None) -> tuple[str, Layout]:
    found = {
        match[1] or "": layout
        for key in checkpoint.state
        for layout in _LAYOUTS
        if (match := re.fullmatch(rf"(.*\.)?{layout.anchor}", key))
    }
    if not found:
        raise InputError(
            f"{checkpoint.name} holds no ViT: the patch embedding is missing (patch_embed.proj.weight, "
            f"embeddings.patch_embeddings.projection.weight, or our {SPEC_KEY}). "
            f"Its tensors are {some(list(checkpoint.state))}."
        )
    chosen = [start for start in found if start.startswith(prefix or "")]
    if len(chosen) != 1:
        raise InputError(f"{checkpoint.name} holds a ViT under each of {sorted(found)}. Pass one as prefix=.")
    return chosen[0], found[chosen[0]]
