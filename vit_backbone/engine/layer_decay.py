"""Layer-wise learning-rate decay for every ViT in a model."""

import logging
import re
from typing import Any

from mmengine.logging import print_log
from mmengine.optim import DefaultOptimWrapperConstructor
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS
from torch import nn

from ..errors import InputError
from ..vit.encoder import Encoder

# The keys of `paramwise_cfg`: ours, then mmengine's.
PARAMWISE_KEYS = (
    "layer_decay",
    "vit_lr_mult",
    "custom_keys",
    "bias_lr_mult",
    "bias_decay_mult",
    "norm_decay_mult",
    "flat_decay_mult",
    "dwconv_decay_mult",
    "dcn_offset_lr_mult",
    "bypass_duplicate",
)
# In a custom key, these show that it was written for a ViT, and for a part of one that has no weight decay.
BACKBONE_PART = re.compile(
    r"backbone|vit\.|pos_embed|patch_embed|_token|^\.?(blocks|layers)\.|^\.?(attn|mlp)\."
)
_NEVER_DECAYED = re.compile(r"pos_embed|position|_token|norm|ln\d|bias|gamma")


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class ViTLayerDecay(DefaultOptimWrapperConstructor):
    """Each ViT block learns `layer_decay` times as fast as the next; the last at `vit_lr_mult` of the rate.

    Both go in `paramwise_cfg`, beside mmengine's own keys. In the ViT, a custom key's `lr_mult` multiplies
    the block's rate, and only weight matrices decay unless a `decay_mult` says otherwise.
    """

    def __init__(self, optim_wrapper_cfg: dict, paramwise_cfg: dict | None = None) -> None:
        _refuse_unknown_keys(paramwise_cfg or {})
        super().__init__(optim_wrapper_cfg, {"layer_decay": 0.8, "vit_lr_mult": 1.0, **(paramwise_cfg or {})})
        if not 0 < self.paramwise_cfg["layer_decay"] <= 1 or self.base_lr is None:
            raise InputError("ViTLayerDecay needs paramwise_cfg.layer_decay in (0, 1] and an optimizer lr.")
        self.custom_keys = self.paramwise_cfg.get("custom_keys", {})

    def add_params(self, params: list[dict], module: nn.Module, prefix: str = "", **kwargs: Any) -> None:
        if not prefix:
            self._check_model(module)
        if isinstance(module, Encoder):
            params += self._groups(module, prefix)
        else:
            super().add_params(params, module, prefix, **kwargs)

    def _check_model(self, model: nn.Module) -> None:
        vits = [name for name, child in model.named_modules() if isinstance(child, Encoder)]
        if not vits:
            raise InputError("ViTLayerDecay found no ViT in the model. Remove optim_wrapper.constructor.")
        names = [name if vits[0] else f".{name}" for name, _ in model.named_parameters()]
        for key, settings in self.custom_keys.items():
            asked = {name: value for name, value in settings.items() if (name, value) != ("lr_mult", 1)}
            holds_anyway = not asked or (asked == {"decay_mult": 0} and _NEVER_DECAYED.search(key))
            if BACKBONE_PART.search(key) and not holds_anyway and not any(key in name for name in names):
                raise InputError(
                    f"paramwise_cfg.custom_keys has {key!r}, which is in no parameter's name. Remove it, or "
                    f"use this ViT's names: after '{vits[0]}.' come patch_embed, positions, prefix (CLS and "
                    "registers), norm, and blocks.N with norm1, qkv, proj, norm2, fc1 and fc2."
                )
        if self.paramwise_cfg.get("bias_lr_mult", 1) != 1:  # more groups would keep older runs from resuming
            print_log(
                "ViTLayerDecay applies bias_lr_mult only outside the ViT. For the ViT's biases, use "
                "custom_keys such as 'qkv.bias'.",
                "current",
                logging.WARNING,
            )

    def _groups(self, vit: Encoder, prefix: str) -> list[dict]:
        """One for each depth and setting. Stored optimisers depend on their order."""
        groups: dict[tuple[int, bool, str], dict] = {}
        for name, parameter in vit.named_parameters():
            if parameter.requires_grad:
                depth, is_matrix = vit.depth_of(name), parameter.ndim > 1 and name.endswith(".weight")
                scale = self.paramwise_cfg["layer_decay"] ** (vit.spec.depth - depth)
                lr = self.base_lr * self.paramwise_cfg["vit_lr_mult"] * scale
                settings = {"lr": lr} | ({} if is_matrix else {"weight_decay": self._decay(name, parameter)})
                settings |= self._custom_settings(f"{prefix}.{name}", lr)
                group = groups.setdefault((depth, is_matrix, repr(settings)), {"params": [], **settings})
                group["params"].append(parameter)
        ordered = sorted(groups.items(), key=lambda item: item[0][:2])
        for (depth, _, _), group in ordered:
            print_log(
                f"ViTLayerDecay {prefix} depth {depth}: {len(group['params'])} tensors, "
                f"lr={group['lr']:.3g}, weight_decay={group.get('weight_decay', self.base_wd)}",
                "current",
            )
        return [group for _, group in ordered]

    def _decay(self, name: str, parameter: nn.Parameter) -> float:
        """The weight decay of a parameter that is no weight matrix: none, unless mmengine's keys ask."""
        fits = {"norm": "norm" in name, "bias": name.endswith(".bias"), "flat": parameter.ndim == 1}
        for kind in filter(fits.get, fits):
            if (mult := self.paramwise_cfg.get(f"{kind}_decay_mult")) is not None:
                return float((self.base_wd or 0) * mult)
        return 0.0

    def _custom_settings(self, name: str, lr: float) -> dict[str, Any]:
        """As in mmengine, the longest custom key that is a part of the name decides."""
        keys = sorted(key for key in self.custom_keys if key in name)
        custom = dict(self.custom_keys[max(keys, key=len)]) if keys else {}
        settings = {"lr": lr * custom.pop("lr_mult", 1)}
        if "decay_mult" in custom:
            settings["weight_decay"] = float(self.base_wd * custom.pop("decay_mult"))
        return settings | custom


def _refuse_unknown_keys(paramwise_cfg: dict) -> None:
    if unknown := [key for key in paramwise_cfg if key not in PARAMWISE_KEYS]:
        rate = paramwise_cfg.get("decay_rate", paramwise_cfg.get("layer_decay_rate"))
        remedy = (
            f"Its keys are {', '.join(PARAMWISE_KEYS)}."
            if rate is None
            else f"In their place, layer_decay={rate} with vit_lr_mult={rate} gives the blocks the rates "
            "that mmdet, mmseg and mmpretrain would."
        )
        raise InputError(f"ViTLayerDecay does not take {', '.join(unknown)} in paramwise_cfg. {remedy}")
