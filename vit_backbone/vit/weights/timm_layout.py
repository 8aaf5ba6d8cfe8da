"""Checkpoints with timm's tensor names, which the original DeiT, MAE, DINO and EVA code mostly shares."""

import re
import warnings
from pathlib import Path
from typing import Any

from ...errors import InputError
from .families import FAMILIES, TIMM_EXCEPTIONS, TIMM_QUICK_GELU
from .layout import Description, Layout, Tensors, require_family
from .sources import Checkpoint

# The keys of a config's model_args: those that set a field of the spec,
_FIELDS = {
    "embed_dim": "width",
    "depth": "depth",
    "num_heads": "heads",
    "act_layer": "activation",
    "class_token": "cls_token",
    "pre_norm": "input_norm",
    "rope_temperature": "rotary_base",
}
# and those that show in the tensors, or do not change the tokens. Any other is refused.
_HARMLESS = re.compile(
    r"img_size|patch_size|in_chans|num_classes|global_pool|mlp_ratio|qkv_(bias|fused)|qk_norm|init_values"
    r"|no_embed_class|(num_)?reg_tokens|(use_)?fc_norm|scale_\w+|swiglu_\w+|dynamic_img_\w+|attn_pool_\w+"
    r"|\w*drop\w*_rate|weight_init|fix_init|head_init_scale|rope_(shift|jitter|rescale)_coords"
)
_CLIP_OUTPUTS = (0, 512, 640, 768, 1024, 1280)  # num_classes of CLIP's towers, without or with a projection


def describe(
    checkpoint: Checkpoint, tensors: Tensors, family: str | None, given: dict[str, Any]
) -> Description:
    if tensors.prefix + "rope_win.freqs_cos" in tensors.names.values():
        raise InputError(
            f"{checkpoint.name} is EVA-02 as rebuilt for detection (tensors rope_win and rope_glb), with "
            "padded windows and no final norm, so its tokens would be wrong here. Use EVA-02's pretrained "
            "weights, such as timm/eva02_large_patch14_224.mim_m38m."
        )
    if "architecture" in checkpoint.config:
        description = _from_config(checkpoint, tensors, family, given)
    else:
        description = _from_tensors(checkpoint, tensors, family, given)
    if "pool_norm.weight" in tensors and checkpoint.config.get("global_pool") != "token":
        description.fields["pool"] = "mean"
    if not tensors.in_blocks(r"(qkv|q|v)\.bias"):
        description.absent_biases |= {"qkv", "q", "k", "v"}
    return description


def _from_config(
    checkpoint: Checkpoint, tensors: Tensors, family: str | None, given: dict[str, Any]
) -> Description:
    config = checkpoint.config
    name, pretrained = str(config["architecture"]), config.get("pretrained_cfg", {})
    named = [
        key for key, entry in FAMILIES.items() if entry.timm and re.fullmatch(rf"({entry.timm})(_\d+)?", name)
    ]
    if not named:
        raise InputError(
            f"{checkpoint.name}: timm architecture {name!r} is not supported. "
            "Use a plain ViT, DeiT, MAE, BEiT-3, DINOv2, DINOv3, CLIP, SigLIP or EVA-02 model."
        )
    fields: dict[str, Any] = {"position_resize": "antialias"}
    for pattern, exception in TIMM_EXCEPTIONS.items():
        fields |= exception if re.fullmatch(pattern, name) else {}
    fields |= {key: tuple(pretrained[key]) for key in ("mean", "std") if key in pretrained}
    if config.get("global_pool") == "avg":
        fields["pool"] = "mean"
    arguments = config.get("model_args", {})
    fields |= _read_arguments(arguments, tensors, checkpoint.name)
    if family is None and named == ["clip"] and "activation" not in fields | given:
        family = "openai_clip" if _needs_quick_gelu(checkpoint) else "clip"

    size = arguments.get("img_size") or pretrained.get("input_size", [0])[1:] or 0
    rows, columns = (side // tensors.patch for side in (size if isinstance(size, list) else (size, size)))
    absent = {"patch_embed"} if arguments.get("pre_norm") else set()
    return Description(family or named[0], fields, absent, (rows, columns))


def _read_arguments(arguments: dict[str, Any], tensors: Tensors, source: str) -> dict[str, Any]:
    fields = {}
    for key, value in arguments.items():
        if key == "act_layer" and tensors.is_gated and value not in ("silu", "swish"):
            raise InputError(f"{source}: act_layer {value!r} is not supported in a gated MLP, only silu.")
        if key in _FIELDS:
            fields[_FIELDS[key]] = value
        elif (key, value) == ("norm_layer", "layernorm"):
            fields["eps"] = 1e-6
        elif key == "ref_feat_shape" and isinstance(value, list) and len(set(value)) == 1:
            fields["rotary_span"] = value[0]
        elif not _HARMLESS.fullmatch(key):
            raise InputError(
                f"{source}: config.json sets {key}={value!r} in model_args, which is not supported. "
                "If that does not change the tokens, remove it there."
            )
    return fields


def _needs_quick_gelu(checkpoint: Checkpoint) -> bool:
    """timm keeps one repository for both activations, under the architecture with exact GELU."""
    config = checkpoint.config
    pretrained = config.get("pretrained_cfg", {})
    names = (
        f"{config['architecture']}.{pretrained.get('tag')}",
        Path(checkpoint.name.partition("@")[0]).name,
    )
    noted = "natively quickgelu" in str(pretrained.get("notes")).lower()
    if not noted and not any(map(TIMM_QUICK_GELU.fullmatch, names)):
        return False
    if config.get("num_classes", 0) in _CLIP_OUTPUTS:
        return True
    warnings.warn(
        f"{checkpoint.name} started from weights for QuickGELU, but has a new head, so it is taken as "
        "fine-tuned with exact GELU, as in timm. Pass family='clip' if so, and family='openai_clip' if not.",
        stacklevel=2,
    )
    return False


def _from_tensors(
    checkpoint: Checkpoint, tensors: Tensors, family: str | None, given: dict[str, Any]
) -> Description:
    """A file without a config. Resizing follows the code that wrote it, and only timm always antialiases."""
    if family is None and (kind := checkpoint.config.get("model_type")):
        raise InputError(
            f"{checkpoint.name} is a {kind!r} model, with code of its own. If its encoder is a plain one, "
            f"pass family= one of {', '.join(FAMILIES)}."
        )
    keys = [key for state in checkpoint.states.values() for key in state]
    is_original = tensors.prefix + "mask_token" in keys
    if family is None:
        family = require_family(_only_family(checkpoint.name, tensors, keys), checkpoint.name)
        if family == "dinov2" and not (is_original or "mean" in given or _is_dinov2_or_deit3(tensors)):
            warnings.warn(
                f"{checkpoint.name} has no config.json. For its layer scales it is read as DINOv2, with "
                "ImageNet's mean and std. Pass family='dinov2', or the true family.",
                stacklevel=2,
            )
    resize = "bicubic" if family == "mae" else "antialias"
    if family == "dinov2" and is_original and "registers" not in tensors:
        resize = "offset"
    return Description(family, {"position_resize": resize})


def _only_family(source: str, tensors: Tensors, keys: list[str]) -> str | None:
    """The one family that these tensors fit."""
    if "distillation" in tensors:
        return "deit"
    if "periods" in tensors or (
        tensors.in_blocks("scale1") and "registers" in tensors and "positions" not in tensors
    ):
        return "dinov3_satellite" if "sat493m" in Path(source).name else "dinov3"
    if tensors.in_blocks("scale1"):
        return "dinov2"  # or DeiT-III, which runs alike
    if tensors.is_gated and tensors.in_blocks("(q_bias|q.bias)"):
        return "eva02"
    return "mae" if any("decoder_embed" in key for key in keys) else None


def _is_dinov2_or_deit3(tensors: Tensors) -> bool:
    """Whether the shapes are those of their published models."""
    entries = tensors.peek("positions", 3, 2).shape[-2]
    if tensors.patch == 14 and entries in (37**2, 37**2 + 1):
        return True
    return "registers" not in tensors and entries in (14**2, 16**2, 24**2)  # DeiT-III gives CLS no position


LAYOUT = Layout(
    anchor=r"patch_embed\.proj\.weight",
    block=r"blocks\.(?:\d+\.)?(\d+)\.",  # DINOv2's training code nests its blocks in chunks
    top={
        r"patch_embed\.proj": "patch_embed",
        r"cls_token": "cls",
        r"dist_token": "distillation",
        r"reg_token|register_tokens|storage_tokens": "registers",
        r"pos_embed": "positions",
        r"rope_embed\.periods": "periods",
        r"rope\.freqs_cos": "cosines",
        r"norm_pre": "input_norm",
        r"norm": "norm",
        r"fc_norm": "pool_norm",
    },
    inner={
        r"norm1": "norm1",
        r"norm2": "norm2",
        r"attn\.qkv": "qkv",
        r"attn\.q_proj": "q",
        r"attn\.k_proj": "k",
        r"attn\.v_proj": "v",
        r"attn\.q_bias": "q_bias",
        r"attn\.v_bias": "v_bias",
        r"attn\.qkv\.bias_mask": "bias_mask",
        r"attn\.(norm|inner_attn_ln)": "attention_norm",
        r"attn\.proj": "proj",
        r"mlp\.(fc1|w12)": "fc1",
        r"mlp\.(fc1_g|w1)": "gate",
        r"mlp\.(fc1_x|w2)": "up",
        r"mlp\.(norm|ffn_ln)": "mlp_norm",
        r"mlp\.(fc2|w3)": "fc2",
        r"ls1\.gamma|gamma_1": "scale1",
        r"ls2\.gamma|gamma_2": "scale2",
    },
    heads=(
        r"(head|head_dist|lm_head|attn_pool|pre_logits|local_cls_norm)\.|decoder_|mask_token$"
        r"|rope\.freqs_sin$|blocks\.\d+\.attn\.rope\.freqs_(cos|sin)$"  # these follow from rope.freqs_cos
    ),
    describe=describe,
)
