"""Checkpoints with timm's tensor names, which the original DeiT, MAE and DINOv2 code shares."""

import re
from typing import Any

from ..errors import InputError
from .layout import Layout, Tensors
from .sources import Checkpoint

LAYOUT = Layout(
    anchor=r"patch_embed\.proj\.weight",
    block=r"blocks\.(?:\d+\.)?(\d+)\.",  # DINOv2's training code nests its blocks in chunks
    top={
        r"patch_embed\.proj": "patch_embed",
        r"cls_token": "cls",
        r"dist_token": "distillation",
        r"reg_token|register_tokens": "registers",
        r"pos_embed": "positions",
        r"norm_pre": "input_norm",
        r"norm": "norm",
    },
    inner={
        r"norm1": "norm1",
        r"norm2": "norm2",
        r"attn\.qkv": "qkv",
        r"attn\.q_bias": "q_bias",
        r"attn\.v_bias": "v_bias",
        r"attn\.proj": "proj",
        r"mlp\.(fc1|w12)": "fc1",
        r"mlp\.(fc2|w3)": "fc2",
        r"mlp\.fc1_g": "gate",
        r"mlp\.fc1_x": "up",
        r"ls1\.gamma|gamma_1": "scale1",
        r"ls2\.gamma|gamma_2": "scale2",
    },
    heads=r"(head|head_dist|attn_pool|pre_logits)\.|decoder_|mask_token$",
)

_ARCHITECTURE = re.compile(
    r"(?P<stem>vit|deit3?)_[a-z0-9]+(_plus)?(_distilled)?_patch\d+(_reg4)?"
    r"(_(?P<kind>dinov2|dinov3|clip_quickgelu|clip|siglip)(_qkvb|_gap)?)?(_\d+)?"
)
# timm runs its other SigLIP entries with exact GELU.
_TANH_SIGLIP = r"vit_(base_patch32|giantopt_patch16|so400m_patch16)_|vit_large_patch16_siglip(_gap)?_512"
_FIELDS = {"embed_dim": "width", "depth": "depth", "num_heads": "heads"}
_ACTIVATIONS = ("gelu", "gelu_tanh", "quick_gelu")


def family_of(checkpoint: Checkpoint, tensors: Tensors) -> str | None:
    """The family that config.json names, or the only one that these tensors fit."""
    if name := checkpoint.config.get("architecture"):
        match = _ARCHITECTURE.fullmatch(name)
        if match is None:
            raise InputError(
                f"{checkpoint.name}: timm architecture {name!r} is not supported. "
                "Use a plain ViT, DeiT, MAE, DINOv2, DINOv3, CLIP or SigLIP model."
            )
        return (
            "openai_clip" if match["kind"] == "clip_quickgelu" else match["kind"] or match["stem"].rstrip("3")
        )
    if "distillation" in tensors:
        return "deit"
    if tensors.in_blocks("scale1"):
        return "dinov3" if "positions" not in tensors and "registers" in tensors else "dinov2"  # or DeiT-III
    return "mae" if any("decoder_embed" in key for key in checkpoint.state) else None


def describe(checkpoint: Checkpoint, family: str, tensors: Tensors, prefix: str) -> dict[str, Any]:
    """The spec's fields. Resizing follows the code that wrote the file, and only timm always antialiases."""
    config, keys = checkpoint.config, checkpoint.state
    fields: dict[str, Any] = {"position_resize": "antialias"}
    if not config and family == "dinov2" and prefix + "mask_token" in keys and "registers" not in tensors:
        fields["position_resize"] = "offset"
    elif not config and family == "mae":
        fields["position_resize"] = "bicubic"
    if family == "siglip" and config:
        fields["activation"] = "gelu_tanh" if re.match(_TANH_SIGLIP, config["architecture"]) else "gelu"
    pretrained, arguments = config.get("pretrained_cfg", {}), config.get("model_args", {})
    fields |= {name: tuple(pretrained[name]) for name in ("mean", "std") if name in pretrained}
    fields |= {ours: arguments[theirs] for theirs, ours in _FIELDS.items() if theirs in arguments}
    if "act_layer" in arguments:
        fields["activation"] = arguments["act_layer"]
    if config.get("global_pool") == "avg":
        fields["pool"] = "mean"
    size = arguments.get("img_size") or pretrained.get("input_size", [0])[1:]
    if isinstance(size, list) and len(set(size)) == 2:
        fields["grid"] = tuple(side // tensors.peek("patch_embed.weight", 4).shape[-1] for side in size)
    return fields
