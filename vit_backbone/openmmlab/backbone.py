"""ViTBackbone, the entry that replaces ResNet in a config."""

import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmengine.logging import print_log
from mmengine.registry import MODELS
from torch import nn

from ..errors import InputError
from ..models.vit import DEFAULT_WEIGHTS, ViT
from ..necks.maps import FeatureMaps
from ..vit.spec import ViTSpec
from ..weights.layout import some

RESNET_CHANNELS = (256, 512, 1024, 2048)
RESNET_STRIDES = (4, 8, 16, 32)


def build_vit(
    pretrained: str | None, fields: dict[str, Any] | None, frozen_blocks: int, with_cp: bool
) -> ViT:
    fields = dict(fields or {})
    if pretrained is None:
        speed, stem = fields.pop("speed", "exact"), fields.pop("stem_weights", None)
        vit = ViT(ViTSpec.of_size(fields.pop("size", "small"), **fields))
        vit.speed = speed
        if stem is not None:
            vit.load_stem(stem)
    else:
        vit = ViT.from_pretrained(pretrained, **fields)
    vit.freeze(frozen_blocks)
    vit.checkpointing = with_cp
    vit.train()
    return vit


@MODELS.register_module()
class ViTBackbone(FeatureMaps):
    """A ViT that returns what ResNet-50 returns. docs/detection.md describes the arguments."""

    def __init__(
        self,
        pretrained: str | None = DEFAULT_WEIGHTS,
        *,
        vit: dict[str, Any] | None = None,
        out_indices: Sequence[int] | None = None,
        out_channels: Sequence[int] | int = RESNET_CHANNELS,
        out_strides: Sequence[int] = RESNET_STRIDES,
        blocks: Sequence[int] | None = None,
        token_stride: int | None = None,
        refine: bool = False,
        frozen_blocks: int = 0,
        with_cp: bool = False,
        ignore_padding: bool = True,
        init_cfg: None = None,
        **stray: Any,
    ) -> None:
        if stray or init_cfg:
            raise InputError(
                f"ViTBackbone does not take {', '.join([*stray, *(['init_cfg'] if init_cfg else [])])}. "
                "If the keys come from an inherited ResNet, add _delete_=True to the backbone entry, or run "
                "`vit-backbone swap`. Weights go in pretrained=, and fields of the ViT in vit=dict(...)."
            )
        if isinstance(out_channels, int):
            out_channels = [out_channels] * len(out_strides)
        stages = range(len(out_strides))
        indices = stages if out_indices is None else out_indices
        if len(out_channels) != len(stages) or not indices or not set(indices) <= set(stages):
            raise InputError(
                f"ViTBackbone: out_channels {out_channels} and out_strides {out_strides} must list the same "
                f"stages, and out_indices {out_indices} must pick from them."
            )
        super().__init__(
            build_vit(pretrained, vit, frozen_blocks, with_cp),
            [out_channels[index] for index in indices],
            [out_strides[index] for index in indices],
            blocks=blocks,
            token_stride=token_stride,
            refine=refine,
            ignore_padding=ignore_padding,
        )
        self.pretrained = pretrained

    def init_weights(self) -> None:
        """Change nothing: the weights were loaded when the backbone was built."""
        print_log(f"ViTBackbone weights: {self.pretrained or 'random'}", "current")

    def apply(self, fn: Callable[[nn.Module], None]) -> "ViTBackbone":
        """A parent's `init_cfg` reaches every layer below it this way, and would wipe the loaded weights."""
        if getattr(fn, "__module__", None) == "mmengine.model.weight_init":
            return self
        return super().apply(fn)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any, **kwargs: Any) -> None:
        ours = (prefix + "vit.", prefix + "levels.")
        if foreign := [key for key in state_dict if key.startswith(prefix) and not key.startswith(ours)]:
            raise InputError(
                f"The checkpoint holds another kind of backbone ({some(foreign)}), so ViTBackbone would "
                "load nothing from it. Set load_from=None, and give ViT weights as pretrained=."
            )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _check_normalisation(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """Warn when a ViTBackbone joins a model whose preprocessor contradicts its weights."""
    if not isinstance(child, ViTBackbone) or child.pretrained is None:
        return
    preprocessor = getattr(parent, "data_preprocessor", None)
    if preprocessor is None or not hasattr(preprocessor, "_channel_conversion"):
        return
    wanted = {key: [round(255 * value, 3) for value in getattr(child.vit, key)] for key in ("mean", "std")}
    faults = [
        f"{key}={values}"
        for key, values in wanted.items()
        if not hasattr(preprocessor, key)
        or not torch.allclose(getattr(preprocessor, key).flatten().float(), torch.tensor(values), atol=1.0)
    ]
    if not preprocessor._channel_conversion:
        faults.append("bgr_to_rgb=True (unless the pipeline already loads RGB)")
    if faults:
        message = (
            f"The input normalisation contradicts the weights {child.pretrained}: "
            f"model.data_preprocessor needs {', '.join(faults)}. `vit-backbone swap` writes these."
        )
        print_log(message, "current", logging.WARNING)
        warnings.warn(message, stacklevel=2)


# A backbone cannot see its detector, and a runner hook would miss inference and hand-written configs.
nn.modules.module.register_module_module_registration_hook(_check_normalisation)
