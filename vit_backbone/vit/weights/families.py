"""The families of pretrained models: how each library names them, and what their tensors do not show."""

import re
from dataclasses import dataclass, field
from typing import Any

from ..spec import IMAGENET_MEAN, IMAGENET_STD


@dataclass(frozen=True)
class Family:
    fields: dict[str, Any]  # of the spec, where no config says otherwise
    timm: str = ""  # a pattern for timm's architectures, without the image size at their end
    transformers: tuple[str, ...] = ()  # values of `model_type`
    transformers_fields: dict[str, Any] = field(default_factory=dict)  # where its defaults differ
    absent_biases: tuple[str, ...] = ()  # layers that may have none
    heads: dict[int, int] = field(default_factory=dict)  # by width, where `_HEADS` does not hold

    def usual_heads(self, width: int) -> int | None:
        return (_HEADS | self.heads).get(width)


# The head count of published models, by width. No tensor's shape shows it.
_HEADS = {width: width // 64 for width in (192, 256, 320, 384, 512, 640, 768, 832, 896, 1024, 1536)}
_HEADS |= {1152: 16, 1280: 16, 1408: 16, 1664: 16, 4096: 32}

_IMAGENET = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
_HALF = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}
_OPENAI = {"mean": (0.48145466, 0.4578275, 0.40821073), "std": (0.26862954, 0.26130258, 0.27577711)}
_SATELLITE = {"mean": (0.430, 0.411, 0.296), "std": (0.213, 0.156, 0.143)}
_CLIP = {**_OPENAI, "eps": 1e-5, "input_norm": True}
_DINOV3 = {"layer_scale": True, "eps": 1e-5, "positions": "rotary"}
_EVA_ROTARY = {"rotary_span": 16, "rotary_base": 10_000.0}
_BERT_EPS = {"eps": 1e-12}
_SIZE = r"(?!d?pwee|dwee|dlittle|intern)[a-z0-9]+(_plus)?_patch\d+"  # those left out have other blocks

FAMILIES = {
    "vit": Family(
        _HALF,
        timm=rf"vit_{_SIZE}(_plus|_36x1|_224_miil)?|flexivit_[a-z]+",
        transformers=("vit",),
        transformers_fields=_BERT_EPS,
    ),
    "vit_gap": Family({**_HALF, "cls_token": False}, timm=rf"vit_{_SIZE}(_reg\d)?_(gap|map)"),
    "vit_rope_gap": Family(
        {**_HALF, **_EVA_ROTARY, "cls_token": False, "positions": "none"}, timm=rf"vit_{_SIZE}_rope_reg\d_gap"
    ),
    "deit": Family(
        _IMAGENET,
        timm=r"deit3?_[a-z]+(_distilled)?_patch\d+",
        transformers=("deit",),
        transformers_fields=_BERT_EPS,
    ),
    "mae": Family(_IMAGENET, transformers=("vit_mae",), transformers_fields=_BERT_EPS),
    "beit3": Family({**_IMAGENET, "eps": 1e-5}, timm=rf"beit3_{_SIZE}"),
    "dinov2": Family(
        {**_IMAGENET, "layer_scale": True},
        timm=rf"vit_{_SIZE}(_reg\d)?_(dinov2|tipsv2)",
        transformers=("dinov2", "dinov2_with_registers"),
    ),
    "dinov3": Family(
        _IMAGENET | _DINOV3,
        timm=rf"vit_{_SIZE}_(dinov3(_qkvb)?|lingbot)",
        transformers=("dinov3_vit",),
        absent_biases=("k", "qkv"),
        heads={1280: 20},
    ),
    "dinov3_satellite": Family(_SATELLITE | _DINOV3, absent_biases=("k", "qkv")),
    "clip": Family(_CLIP, timm=rf"vit_{_SIZE}(_plus)?_clip", absent_biases=("patch_embed",)),
    "openai_clip": Family(
        {**_CLIP, "activation": "quick_gelu"},
        timm=rf"vit_{_SIZE}_clip_quickgelu",
        transformers=("clip", "clip_vision_model"),
        absent_biases=("patch_embed",),
    ),
    "siglip": Family(
        {**_HALF, "cls_token": False, "activation": "gelu_tanh"},
        timm=rf"vit_{_SIZE}_siglip(_gap)?",
        transformers=("siglip", "siglip_vision_model"),
        heads={1536: 16},
    ),
    "idefics3": Family(  # SigLIP's tower, as SmolVLM also uses it
        {**_HALF, "cls_token": False, "activation": "gelu_tanh", "position_resize": "bucket"},
        transformers=("idefics3", "idefics3_vision", "smolvlm", "smolvlm_vision"),
        transformers_fields={"heads": 16},
    ),
    "eva": Family(_OPENAI, timm=rf"eva_{_SIZE}(_clip)?"),
    "eva02": Family(  # the enormous one has its norms after each branch
        _OPENAI | _EVA_ROTARY, timm=r"eva02_(tiny|small|base|large)_patch\d+(_clip)?", absent_biases=("k",)
    ),
}

# timm's architectures that differ from their family.
TIMM_EXCEPTIONS: dict[str, dict[str, Any]] = {
    r"vit_base_patch16_gap_224": {"heads": 16},
    r"vit_(base_patch16|so400m_patch14)_siglip.*": {"activation": "gelu"},
    r"vit_large_patch16_siglip(_gap)?_(256|384)": {"activation": "gelu"},
}

# timm's ARCHITECTURE.TAG of weights that were trained with QuickGELU, though the name does not say so.
TIMM_QUICK_GELU = re.compile(
    r".*_clip_\d+\.(openai|metaclip_400m|metaclip_2pt5b|dfn5b)"
    r"|vit_base_patch32_clip_224\.laion400m_e3[12]"
    r"|vit_large_patch14_clip_224\.dfn2b"
    r"|vit_huge_patch14_clip_224\.metaclip2_worldwide"
)
