"""Stops a model that prepares its images otherwise than its ViT's weights need."""

import torch
from torch import Tensor, nn

from ...errors import InputError
from ...vit.model import ViT

_OPT_OUT = "set check_input=False in the ViTBackbone entry"
_LARGEST_NORMALISED = 20  # a normalised pixel is within 3, and one that was only centred reaches 150


def check_value_range(images: Tensor, vit: ViT) -> None:
    """The one fault that a backbone can see by itself, in whatever model it sits."""
    if (largest := float(images.detach().abs().max())) > _LARGEST_NORMALISED:
        mean, std = _pixel_statistics(vit).values()
        raise InputError(
            f"ViTBackbone got values up to {largest:.0f}, so its images are not normalised. Its weights need "
            f"RGB with mean={mean} and std={std}, on a scale of 0 to 255. If you mean it, {_OPT_OUT}."
        )


def check_preprocessors(model: nn.Module, preprocessor: nn.Module | None = None) -> None:
    """Check each `ViTBackbone` in a built model against the nearest `data_preprocessor` above it."""
    own = getattr(model, "data_preprocessor", None)
    preprocessor = own if hasattr(own, "mean") else preprocessor  # without a mean, the pipeline normalises
    if getattr(model, "checks_input", False) and preprocessor is not None:
        if faults := _faults(preprocessor, model):
            raise InputError(
                f"The images do not suit the weights {model.pretrained}: model.data_preprocessor needs "
                f"{', '.join(faults)}, as `vit-backbone swap` writes it. If your pipeline already loads RGB, "
                f"or you mean it, {_OPT_OUT}."
            )
        return
    for child in model.children():
        check_preprocessors(child, preprocessor)


def _pixel_statistics(vit: nn.Module) -> dict[str, list[float]]:
    return {key: [round(255 * value, 3) for value in getattr(vit, key)] for key in ("mean", "std")}


def _faults(preprocessor: nn.Module, backbone: nn.Module) -> list[str]:
    faults = []
    for key, wanted in _pixel_statistics(backbone.get_submodule("vit")).items():
        given = torch.as_tensor(getattr(preprocessor, key, 1)).flatten().float().cpu()
        if not torch.allclose(given, torch.tensor(wanted), atol=1):
            faults.append(f"{key}={wanted}")
    if not getattr(preprocessor, "_channel_conversion", getattr(preprocessor, "channel_conversion", True)):
        faults.append("bgr_to_rgb=True")
    for key in ("pad_value", "pad_val"):  # mmdet's and mmseg's. Other padding would count as picture.
        if backbone.ignore_padding and getattr(preprocessor, key, 0) != 0:
            faults.append(f"{key}=0")
    return faults
