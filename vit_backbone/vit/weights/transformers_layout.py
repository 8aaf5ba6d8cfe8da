"""Checkpoints saved by transformers, under the tensor names of its versions 4 and 5."""

import warnings
from collections.abc import Iterator
from typing import Any

from ...errors import InputError
from .families import FAMILIES
from .layout import Description, Layout, Tensors, require_family
from .sources import Checkpoint

_FAMILY_OF_TYPE = {kind: name for name, family in FAMILIES.items() for kind in family.transformers}
_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "quick_gelu": "quick_gelu",
    "silu": "swiglu",
}
_FIELDS = {
    "hidden_size": "width",
    "num_hidden_layers": "depth",
    "num_attention_heads": "heads",
    "layer_norm_eps": "eps",
    "num_register_tokens": "registers",
    "rope_theta": "rotary_base",
}
_BIASES = {"qkv_bias": "qkv", "query_bias": "q", "value_bias": "v"}


def describe(
    checkpoint: Checkpoint, tensors: Tensors, family: str | None, given: dict[str, Any]
) -> Description:
    """The spec's fields as config.json and the preprocessor give them."""
    kind, config = _encoder_config(checkpoint, tensors.prefix)
    is_guess = family is None and "mean" not in given and not checkpoint.preprocessor
    family = family or _FAMILY_OF_TYPE.get(kind)
    if family is None and tensors.in_blocks("scale1"):
        family = "dinov2" if "positions" in tensors else "dinov3"
    family = require_family(family, checkpoint.name)
    if is_guess and kind and (kind == "vit" or kind != checkpoint.config.get("model_type")):
        usual = FAMILIES[family].fields
        warnings.warn(
            f"{checkpoint.name} has no preprocessor_config.json, so its mean is taken as {usual['mean']} and "
            f"its std as {usual['std']}. Pass mean= and std= if not.",
            stacklevel=2,
        )

    fields = FAMILIES[family].transformers_fields | _statistics(checkpoint.preprocessor)
    fields |= {ours: config[theirs] for theirs, ours in _FIELDS.items() if theirs in config}
    if family == "dinov2" and ("registers" in tensors or "num_register_tokens" in config):
        fields["position_resize"] = "antialias"
    if "hidden_act" in config and not config.get("use_swiglu_ffn"):
        fields["activation"] = activation = _ACTIVATIONS.get(config["hidden_act"])
        if activation is None or tensors.in_blocks("gate.weight") != (activation == "swiglu"):
            raise InputError(
                f"{checkpoint.name}: hidden_act {config['hidden_act']!r} is not supported in this MLP. "
                "Plain MLPs take gelu, gelu_pytorch_tanh or quick_gelu, and gated ones silu."
            )
    if size := config.get("image_size"):
        sides = size if isinstance(size, list) else (size, size)
        fields["grid"] = tuple(side // tensors.patch for side in sides)
    absent = {part for flag, parts in _BIASES.items() if config.get(flag) is False for part in parts}
    return Description(family, fields, absent)


def _encoder_config(checkpoint: Checkpoint, prefix: str) -> tuple[str, dict[str, Any]]:
    """The encoder's `model_type` and config. A model such as Depth Anything nests them in its own."""
    whole = checkpoint.config
    kind = whole.get("model_type")
    if kind is None or kind in _FAMILY_OF_TYPE:
        return kind or "", whole.get("vision_config") or whole
    found = dict(_nested_encoders(whole))
    if len(found) > 1:  # DepthPro's patch_model_config describes the tensors under patch_encoder
        found = {key: tower for key, tower in found.items() if key.partition("_")[0] in prefix}
    if len(found) != 1:
        raise InputError(
            f"{checkpoint.name} is a {kind!r} model, and its config.json does not describe the ViT under "
            f"{prefix!r} as one of the supported types: {', '.join(_FAMILY_OF_TYPE)}."
        )
    (config,) = found.values()
    return config["model_type"], config.get("vision_config") or config


def _nested_encoders(config: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from (
                [(key, value)] if value.get("model_type") in _FAMILY_OF_TYPE else _nested_encoders(value)
            )


def _statistics(preprocessor: dict[str, Any]) -> dict[str, Any]:
    fields = {}
    for theirs, ours in (("image_mean", "mean"), ("image_std", "std")):
        if not preprocessor.get("do_normalize", True):
            fields[ours] = (float(ours == "std"),) * 3
        elif value := preprocessor.get(theirs):
            fields[ours] = tuple(value) if isinstance(value, list) else (value,) * 3
    return fields


LAYOUT = Layout(
    anchor=r"embeddings\.patch_embeddings?(\.projection)?\.weight",
    block=r"(?:encoder\.|model\.)?layers?\.(\d+)\.",
    top={
        r"embeddings\.patch_embeddings\.projection|embeddings\.patch_embeddings?": "patch_embed",
        r"embeddings\.cls_token|embeddings\.class_embedding": "cls",
        r"embeddings\.distillation_token": "distillation",
        r"embeddings\.register_tokens": "registers",
        r"embeddings\.position_embeddings|embeddings\.position_embedding": "positions",
        r"pre_layrnorm": "input_norm",
        r"layernorm|post_layernorm|norm": "norm",
    },
    inner={
        r"layernorm_before|layer_norm1|norm1": "norm1",
        r"layernorm_after|layer_norm2|norm2": "norm2",
        r"attention\.attention\.query|(attention|self_attn)\.q_proj": "q",
        r"attention\.attention\.key|(attention|self_attn)\.k_proj": "k",
        r"attention\.attention\.value|(attention|self_attn)\.v_proj": "v",
        r"attention\.output\.dense|attention\.o_proj|self_attn\.out_proj": "proj",
        r"intermediate\.dense|mlp\.(fc1|weights_in)": "fc1",
        r"output\.dense|mlp\.(fc2|weights_out|down_proj)": "fc2",
        r"mlp\.gate_proj": "gate",
        r"mlp\.up_proj": "up",
        r"layer_scale1\.lambda1": "scale1",
        r"layer_scale2\.lambda1": "scale2",
    },
    heads=r"(pooler|head|classifier)\.|embeddings\.(mask_token|position_ids)$",
    describe=describe,
)
