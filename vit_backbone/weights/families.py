"""What each family of pretrained models fixes that its tensors do not show."""

from typing import Any

from ..vit.spec import IMAGENET_MEAN, IMAGENET_STD

_IMAGENET = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
_HALF = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}
_CLIP = {"mean": (0.48145466, 0.4578275, 0.40821073), "std": (0.26862954, 0.26130258, 0.27577711)}

FAMILIES: dict[str, dict[str, Any]] = {
    "vit": _HALF,
    "deit": _IMAGENET,
    "mae": _IMAGENET,
    "dinov2": {**_IMAGENET, "layer_scale": True},
    "dinov3": {**_IMAGENET, "layer_scale": True, "eps": 1e-5, "positions": "rotary"},
    "clip": {**_CLIP, "eps": 1e-5, "input_norm": True},
    "openai_clip": {**_CLIP, "eps": 1e-5, "input_norm": True, "activation": "quick_gelu"},
    "siglip": {**_HALF, "cls_token": False, "activation": "gelu_tanh"},
}

# Widths whose published models all have one head count. No tensor's shape shows the count.
HEADS = {192: 3, 256: 4, 384: 6, 512: 8, 640: 10, 768: 12, 1024: 16, 1152: 16, 1408: 16, 1664: 16, 4096: 32}


def usual_heads(width: int, family: str) -> int | None:
    if width == 1280:
        return 20 if family == "dinov3" else 16
    if width == 1536:
        return 16 if family == "siglip" else 24
    return HEADS.get(width)
