"""Layer-wise learning-rate decay for every ViT in a model."""

import logging
import re
from typing import Any

from mmengine.logging import print_log
from mmengine.optim import DefaultOptimWrapperConstructor
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS
from torch import nn

from ..errors import InputError
from ..models.backbones.maps import FeatureMaps
from ..models.backbones.normalisation import check_preprocessors
from ..vit.encoder import Encoder
from ..vit.weights.adapters import is_adapter

# The last block's share of the rate. Beside the branch, ten times as much collapses its features.
BESIDE_BRANCH_LR_MULT, ALONE_LR_MULT = 0.025, 0.25
DEFAULTS = {"layer_decay": 0.8, "vit_lr_mult": None, "lora_lr_mult": 1.0, "vit_bias_lr_mult": None}

# The keys of `paramwise_cfg`: ours, then mmengine's.
PARAMWISE_KEYS = (
    *DEFAULTS,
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

    These keys go in `paramwise_cfg`, beside mmengine's own. In the ViT, a custom key's `lr_mult` multiplies
    the block's rate, and only weight matrices decay unless a `decay_mult` says otherwise.

    Keys:
        layer_decay: 0.8 by default.
        vit_lr_mult: By default 0.025 for a ViT beside a convolutional branch, and 0.25 for any other.
        lora_lr_mult: The share of the rate for LoRA adapters, in every block: 1 by default, since they start
            from nothing. None gives them their block's rate.
        vit_bias_lr_mult: For the ViT's biases; by default mmengine's `bias_lr_mult`.
    """

    def __init__(self, optim_wrapper_cfg: dict, paramwise_cfg: dict | None = None) -> None:
        _refuse_unknown_keys(paramwise_cfg or {})
        super().__init__(optim_wrapper_cfg, {**DEFAULTS, **(paramwise_cfg or {})})
        if not 0 < self.paramwise_cfg["layer_decay"] <= 1 or self.base_lr is None:
            raise InputError("ViTLayerDecay needs paramwise_cfg.layer_decay in (0, 1] and an optimizer lr.")
        self.custom_keys = self.paramwise_cfg.get("custom_keys", {})
        self._beside_branch: list[nn.Module] = []

    def add_params(self, params: list[dict], module: nn.Module, prefix: str = "", **kwargs: Any) -> None:
        if not prefix:
            self._check_model(module)
            check_preprocessors(module)  # in mmengine's own Runner, nothing else of ours sees the whole model
        if isinstance(module, FeatureMaps) and module.conv_branch is not None:
            self._beside_branch.append(module.vit)
        if isinstance(module, Encoder):
            params += self._groups(module, prefix)
        else:
            super().add_params(params, module, prefix, **kwargs)

    def _check_model(self, model: nn.Module) -> None:
        vits = [name for name, child in model.named_modules() if isinstance(child, Encoder)]
        if not vits:
            raise InputError("ViTLayerDecay found no ViT in the model. Remove optim_wrapper.constructor.")
        weights = {name if vits[0] else f".{name}": each for name, each in model.named_parameters()}
        for key, settings in self.custom_keys.items():
            asked = {name: value for name, value in settings.items() if (name, value) != ("lr_mult", 1)}
            holds_anyway = not asked or (asked == {"decay_mult": 0} and _NEVER_DECAYED.search(key))
            named = [weight for name, weight in weights.items() if key in name]
            if BACKBONE_PART.search(key) and not holds_anyway and not named:
                raise InputError(
                    f"paramwise_cfg.custom_keys has {key!r}, which is in no parameter's name. Remove it, or "
                    f"use this ViT's names: after '{vits[0]}.' come patch_embed, positions, prefix (CLS and "
                    "registers), norm, and blocks.N with norm1, qkv, proj, norm2, fc1 and fc2."
                )
            if asked.get("lr_mult") and named and not any(weight.requires_grad for weight in named):
                message = f"custom_keys gives {key!r} a rate, but it is frozen. See frozen_blocks."
                print_log(message, "current", logging.WARNING)

    def _groups(self, vit: Encoder, prefix: str) -> list[dict]:
        """One for each depth and setting. Stored optimisers depend on their order."""
        groups: dict[tuple[int, bool, str], dict] = {}
        for name, parameter in vit.named_parameters():
            if parameter.requires_grad:
                depth, is_matrix = vit.depth_of(name), parameter.ndim > 1 and name.endswith(".weight")
                lr = self.base_lr * self._lr_mult(vit, name)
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

    def _lr_mult(self, vit: Encoder, name: str) -> float:
        cfg = self.paramwise_cfg
        if is_adapter(name) and cfg["lora_lr_mult"] is not None:
            return cfg["lora_lr_mult"]
        if (last_block := cfg["vit_lr_mult"]) is None:
            last_block = BESIDE_BRANCH_LR_MULT if vit in self._beside_branch else ALONE_LR_MULT
        return last_block * cfg["layer_decay"] ** (vit.spec.depth - vit.depth_of(name))

    def _decay(self, name: str, parameter: nn.Parameter) -> float:
        """The weight decay of a parameter that is no weight matrix: none, unless mmengine's keys ask."""
        fits = {"norm": "norm" in name, "bias": name.endswith(".bias"), "flat": parameter.ndim == 1}
        for kind in filter(fits.get, fits):
            if (mult := self.paramwise_cfg.get(f"{kind}_decay_mult")) is not None:
                return float((self.base_wd or 0) * mult)
        return 0.0

    def _custom_settings(self, name: str, lr: float) -> dict[str, Any]:
        """As in mmengine, the longest custom key that is a part of the name decides, or else bias_lr_mult."""
        keys = sorted(key for key in self.custom_keys if key in name)
        custom = dict(self.custom_keys[max(keys, key=len)]) if keys else {}
        if not keys and name.endswith(".bias") and "norm" not in name.rsplit(".", 2)[-2]:
            mults = (self.paramwise_cfg.get(key) for key in ("vit_bias_lr_mult", "bias_lr_mult"))
            lr *= next((mult for mult in mults if mult is not None), 1)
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
