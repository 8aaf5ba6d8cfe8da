"""ViTBackbone, the entry that replaces ResNet in a config."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import torch
from mmengine.logging import print_log
from mmengine.registry import MODELS
from torch import Tensor, nn

from ...errors import InputError
from ...specs import from_fields
from ...tensors import is_capturing
from ...vit.lora import LoRA
from ...vit.model import DEFAULT_WEIGHTS, ViT
from ...vit.spec import ViTSpec
from ...vit.weights.layout import list_briefly
from . import standardized  # noqa: F401  (registers the control for comparisons)
from .conv_branch import ConvBranchSpec
from .maps import SOURCE_STDS, SOURCE_STDS_OF_VERSION_1, FeatureMaps
from .normalisation import check_value_range

RESNET_CHANNELS = (256, 512, 1024, 2048)
RESNET_STRIDES = (4, 8, 16, 32)
_ARCHITECTURE = "architecture_json"  # in the state: the keys that the levels' weights depend on


def build_vit(
    pretrained: str | None,
    fields: dict[str, Any] | None,
    frozen_blocks: int,
    with_cp: bool,
    pooled: bool = False,
) -> ViT:
    """Unless only `pooled` is read, a norm that follows pooling moves onto the tokens, where it has a use."""
    fields = ({} if pooled else {"norm_after_pool": False}) | dict(fields or {})
    lora = fields.pop("lora", None)
    if not isinstance(lora, dict | None):
        raise InputError(f"vit.lora must be a dict, such as dict(rank=8), not {lora!r}.")
    if pretrained is None:
        speed, stem = fields.pop("speed", "exact"), fields.pop("stem_weights", None)
        engine = fields.pop("engine", "torch")
        vit = ViT(ViTSpec.of_size(fields.pop("size", "small"), **fields))
        vit.speed, vit.engine = speed, engine
        if stem is not None:
            vit.load_stem(stem)
    else:
        vit = ViT.from_pretrained(pretrained, **fields)
    if lora is not None:
        vit.add_lora(**asdict(from_fields(LoRA, lora, "vit.lora")))
    vit.freeze(frozen_blocks)
    vit.checkpointing = with_cp
    vit.train()
    return vit


@MODELS.register_module()
class ViTBackbone(FeatureMaps):
    """A ViT that returns what ResNet-50 returns: [batch, 3, H, W] to a tuple of [batch, channels, h, w].

    Args:
        pretrained: A hub name, a folder or a file. None builds an untrained ViT.
        vit: Arguments of `ViT.from_pretrained`, such as `speed` or `drop_path`; with no weights, the
            `size` and the fields of a `ViTSpec`. `lora=dict(...)` holds those of `ViT.add_lora`.
        out_indices: The stages to return; by default all.
        out_channels: Each stage's channels, or one number for all.
        out_strides: Each stage's stride. Its map has ceil(H / stride) by ceil(W / stride) cells.
        conv_branch: The first two stages of a pretrained ResNet-18 run beside the ViT, and each map is a mix
            of their features and the ViT's, through a ReLU. Its keys are `pretrained` and `frozen_stages`.
            None gives ViTDet's simple pyramid.
        token_budget: Beside the branch, the ViT reads a smaller copy of a large image. Each side is cut to
            the square root of this many tokens, but never to less than half. None reads the whole image.
        blocks: The blocks to read; by default the last, or without `conv_branch` that of each quarter.
        token_stride: Pixels a token; by default the power of two that is nearest to the patch size.
        refine: End each map of the simple pyramid with a 3x3 convolution.
        frozen_blocks: How many blocks, with the embeddings, do not learn. By default the first half of a
            pretrained ViT beside the branch, unless it has LoRA adapters; otherwise none.
        with_cp: Save memory by computing activations again in the backward pass.
        ignore_padding: Hide the zeros that batching adds below and to the right of an image.
        check_input: Stop if the images are not normalised as the pretrained weights need.
        source_stds: The standard deviations of the branch's features and of the tokens, in the maps of
            stride 4 or less, 8, and 16 or more.
        average_statistics: Let weight averaging, as in a mean teacher, cover the maps' running statistics.
    """

    def __init__(
        self,
        pretrained: str | None = DEFAULT_WEIGHTS,
        *,
        vit: dict[str, Any] | None = None,
        out_indices: Sequence[int] | None = None,
        out_channels: Sequence[int] | int = RESNET_CHANNELS,
        out_strides: Sequence[int] = RESNET_STRIDES,
        conv_branch: dict[str, Any] | None = {},  # noqa: B006  (only read)
        token_budget: int | None = 576,
        blocks: Sequence[int] | None = None,
        token_stride: int | None = None,
        refine: bool = False,
        frozen_blocks: int | None = None,
        with_cp: bool = False,
        ignore_padding: bool = True,
        check_input: bool = True,
        source_stds: Sequence[Sequence[float]] = SOURCE_STDS,
        average_statistics: bool = True,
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
        if not isinstance(conv_branch, dict | None):
            raise InputError(f"conv_branch must be None, or a dict such as dict(), not {conv_branch!r}.")
        if [len(pair) if isinstance(pair, Sequence) else 0 for pair in source_stds] != [2, 2, 2]:
            raise InputError(f"source_stds must be three pairs, such as {SOURCE_STDS}, not {source_stds!r}.")
        channels = [out_channels[index] for index in indices]
        super().__init__(
            build_vit(pretrained, vit, frozen_blocks or 0, with_cp),
            channels,
            [out_strides[index] for index in indices],
            blocks=blocks,
            token_stride=token_stride,
            refine=refine,
            ignore_padding=ignore_padding,
            conv_branch=None
            if conv_branch is None
            else from_fields(ConvBranchSpec, conv_branch, "conv_branch"),
            token_budget=token_budget,
            source_stds=source_stds,
            average_statistics=average_statistics,
        )
        if frozen_blocks is None and conv_branch is not None and pretrained and not self.vit.has_lora:
            self.vit.freeze(self.vit.spec.depth // 2)  # at ViTLayerDecay's rates they would barely change
        self.pretrained = pretrained
        self.checks_input = check_input and pretrained is not None
        self._has_run = False
        self._architecture: dict[str, Any] = {
            "conv_branch": None if conv_branch is None else {},
            "out_channels": channels,
            "out_strides": list(self.strides),
            "blocks": [index % self.vit.spec.depth for index in self.blocks],
            "refine": refine,
            "source_stds": None if conv_branch is None else [list(pair) for pair in source_stds],
        }

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        maps = super().forward(images)
        if self.checks_input and not self._has_run and not is_capturing():  # once, as a GPU has to wait
            check_value_range(images, self.vit)
            self._has_run = True
        return maps

    def init_weights(self) -> None:
        """Change nothing: the weights were loaded when the backbone was built."""
        print_log(f"ViTBackbone weights: {self.pretrained or 'random'}", "current")

    def apply(self, fn: Callable[[nn.Module], None]) -> "ViTBackbone":
        """A parent's `init_cfg` reaches every layer below it this way, and would wipe the loaded weights."""
        if getattr(fn, "__module__", None) == "mmengine.model.weight_init":
            return self
        return super().apply(fn)

    def _save_to_state_dict(self, destination: dict, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        text = json.dumps(self._architecture).encode()
        destination[prefix + _ARCHITECTURE] = torch.tensor(list(text), dtype=torch.uint8, device="cpu")

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any, **kwargs: Any) -> None:
        """mmengine only logs a checkpoint that does not fit, and would go on with untrained maps."""
        record = state_dict.pop(prefix + _ARCHITECTURE, None)
        ours = (prefix + "vit.", prefix + "levels.", prefix + "conv_branch.")
        if foreign := [key for key in state_dict if key.startswith(prefix) and not key.startswith(ours)]:
            raise InputError(
                f"The checkpoint holds another kind of backbone ({list_briefly(foreign)}), so ViTBackbone "
                "would load nothing from it. Set load_from=None, and give ViT weights as pretrained=. To "
                "keep its neck and heads, run `vit-backbone swap --keep-heads`."
            )
        state = {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(ours)}
        if _level_shapes(state):
            self._check_architecture(state, record)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _check_architecture(self, state: dict[str, Tensor], record: Tensor | None) -> None:
        fits = _level_shapes(state) == _level_shapes(self.state_dict())
        if record is not None:
            stored = json.loads(bytes(record.to(torch.uint8).tolist()))
        elif any(key.startswith("conv_branch.") for key in state):
            stored = {"conv_branch": {}, "source_stds": SOURCE_STDS_OF_VERSION_1}
            if not fits:  # otherwise it may have been trained with blocks of the user's choice
                stored["blocks"] = list(self.vit.spec.quarter_ends[-3:])
        else:
            stored = {"conv_branch": None}
        wanted = {key: value for key, value in stored.items() if self._architecture.get(key) != value}
        if stored["conv_branch"] is None:
            wanted.pop("source_stds", None)
        elif wanted and record is None:
            wanted |= {"frozen_blocks": 0, "token_budget": None}
        if wanted.keys() & {"out_channels", "out_strides"}:
            wanted |= {key: stored[key] for key in ("out_channels", "out_strides")} | {"out_indices": None}
        if wanted:
            remedy = "set " + ", ".join(f"{key}={value}" for key, value in wanted.items())
        elif not fits:
            remedy = (
                "set out_channels, out_strides, out_indices, blocks, token_stride and refine as it had them"
            )
        else:
            return
        raise InputError(
            f"The checkpoint's ViTBackbone has another architecture. To load it, {remedy} in the backbone "
            "entry. To take only its ViT, give the file as pretrained= there."
        )


def _level_shapes(state: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {key: x.shape for key, x in state.items() if key.startswith("levels.") and key.endswith(".weight")}
