"""Checkpoints saved by transformers, under the tensor names of its versions 4 and 5."""

from typing import Any

from ..errors import InputError
from .layout import Layout
from .sources import Checkpoint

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
)

_MODEL_TYPES = {
    "vit": "vit",
    "deit": "deit",
    "vit_mae": "mae",
    "dinov2": "dinov2",
    "dinov2_with_registers": "dinov2",
    "dinov3_vit": "dinov3",
    "clip": "openai_clip",
    "clip_vision_model": "openai_clip",
    "siglip": "siglip",
    "siglip_vision_model": "siglip",
}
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


def family_of(checkpoint: Checkpoint) -> str | None:
    kind = checkpoint.config.get("model_type")
    if kind is not None and kind not in _MODEL_TYPES:
        raise InputError(
            f"{checkpoint.name} is a {kind!r} model. The supported types are {', '.join(_MODEL_TYPES)}."
        )
    return _MODEL_TYPES.get(kind or "")


def describe(checkpoint: Checkpoint, family: str, gated: bool, registers: bool) -> dict[str, Any]:
    """The spec's fields as config.json and the preprocessor give them."""
    config = checkpoint.config.get("vision_config") or checkpoint.config
    fields: dict[str, Any] = {"eps": 1e-12} if family in ("vit", "deit", "mae") else {}
    fields |= {ours: config[theirs] for theirs, ours in _FIELDS.items() if theirs in config}
    if family == "dinov2" and (registers or "num_register_tokens" in config):
        fields["position_resize"] = "antialias"
    if "hidden_act" in config and not config.get("use_swiglu_ffn"):
        fields["activation"] = _ACTIVATIONS.get(config["hidden_act"])
        if fields["activation"] is None or gated != (fields["activation"] == "swiglu"):
            raise InputError(
                f"{checkpoint.name}: hidden_act {config['hidden_act']!r} is not supported in this MLP. "
                "Plain MLPs take gelu, gelu_pytorch_tanh or quick_gelu, and gated ones silu."
            )
    size, patch = config.get("image_size"), config.get("patch_size")
    if size and isinstance(patch, int):
        fields["grid"] = tuple(side // patch for side in (size if isinstance(size, list) else (size, size)))
    for theirs, ours in (("image_mean", "mean"), ("image_std", "std")):
        if not checkpoint.preprocessor.get("do_normalize", True):
            fields[ours] = (float(ours == "std"),) * 3
        elif value := checkpoint.preprocessor.get(theirs):
            fields[ours] = tuple(value) if isinstance(value, list) else (value,) * 3
    return fields


def absent_biases(checkpoint: Checkpoint) -> set[str]:
    return {part for flag, parts in _BIASES.items() if checkpoint.config.get(flag) is False for part in parts}
