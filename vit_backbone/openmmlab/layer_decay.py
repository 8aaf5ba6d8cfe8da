"""Layer-wise learning-rate decay for every ViT in a model."""

from typing import Any

from mmengine.logging import print_log
from mmengine.optim import DefaultOptimWrapperConstructor
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS
from torch import nn

from ..errors import InputError
from ..vit.encoder import Encoder


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class ViTLayerDecay(DefaultOptimWrapperConstructor):
    """Each ViT block learns `layer_decay` times as fast as the next; the last at `vit_lr_mult` of the rate.

    Both go in `paramwise_cfg`. mmengine's own keys there still govern the parameters outside the ViT.
    """

    def __init__(self, optim_wrapper_cfg: dict, paramwise_cfg: dict | None = None) -> None:
        super().__init__(optim_wrapper_cfg, {"layer_decay": 0.8, "vit_lr_mult": 1.0, **(paramwise_cfg or {})})
        if not 0 < self.paramwise_cfg["layer_decay"] <= 1 or self.base_lr is None:
            raise InputError("ViTLayerDecay needs paramwise_cfg.layer_decay in (0, 1] and an optimizer lr.")

    def add_params(self, params: list[dict], module: nn.Module, prefix: str = "", **kwargs: Any) -> None:
        if isinstance(module, Encoder):
            params += self._groups(module, prefix)
        elif prefix or any(isinstance(child, Encoder) for child in module.modules()):
            super().add_params(params, module, prefix, **kwargs)
        else:
            raise InputError("ViTLayerDecay found no ViT in the model. Remove optim_wrapper.constructor.")

    def _groups(self, vit: Encoder, prefix: str) -> list[dict]:
        members: dict[tuple[int, bool], list[nn.Parameter]] = {}
        for name, parameter in vit.named_parameters():
            if parameter.requires_grad:
                decays = parameter.ndim > 1 and name.endswith(".weight")
                members.setdefault((vit.depth_of(name), decays), []).append(parameter)
        groups = []
        for (depth, decays), parameters in sorted(members.items()):
            scale = self.paramwise_cfg["layer_decay"] ** (vit.spec.depth - depth)
            lr = self.base_lr * self.paramwise_cfg["vit_lr_mult"] * scale
            groups.append({"params": parameters, "lr": lr} | ({} if decays else {"weight_decay": 0.0}))
            print_log(
                f"ViTLayerDecay {prefix} depth {depth}: {len(parameters)} tensors, lr={lr:.3g}, "
                f"weight_decay={self.base_wd if decays else 0}",
                "current",
            )
        return groups
