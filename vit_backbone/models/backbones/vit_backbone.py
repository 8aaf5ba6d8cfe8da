"""ViTBackbone, the entry that replaces ResNet in a config."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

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
from .conv_branch import ConvBranchSpec
from .maps import FeatureMaps
from .normalisation import calling_preprocessor, check_normalisation

RESNET_CHANNELS = (256, 512, 1024, 2048)
RESNET_STRIDES = (4, 8, 16, 32)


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
        conv_branch: A dict, even an empty one, adds the first two stages of a pretrained ResNet-18. Each
            map is then a mix of their features and the ViT's, through a ReLU.
            Its keys are `pretrained` and `frozen_stages`. None gives ViTDet's simple pyramid.
        blocks: The blocks to read; by default the last of each quarter, but with `conv_branch`
            not of the first.
        token_stride: Pixels a token; by default the power of two that is nearest to the patch size.
        refine: End each map of the simple pyramid with a 3x3 convolution.
        frozen_blocks: How many blocks, with the embeddings, do not learn.
        with_cp: Save memory by computing activations again in the backward pass.
        ignore_padding: Hide the zeros that batching adds below and to the right of an image.
    """

    def __init__(
        self,
        pretrained: str | None = DEFAULT_WEIGHTS,
        *,
        vit: dict[str, Any] | None = None,
        out_indices: Sequence[int] | None = None,
        out_channels: Sequence[int] | int = RESNET_CHANNELS,
        out_strides: Sequence[int] = RESNET_STRIDES,
        conv_branch: dict[str, Any] | None = None,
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
        if not isinstance(conv_branch, dict | None):
            raise InputError(f"conv_branch must be None, or a dict such as dict(), not {conv_branch!r}.")
        super().__init__(
            build_vit(pretrained, vit, frozen_blocks, with_cp),
            [out_channels[index] for index in indices],
            [out_strides[index] for index in indices],
            blocks=blocks,
            token_stride=token_stride,
            refine=refine,
            ignore_padding=ignore_padding,
            conv_branch=None
            if conv_branch is None
            else from_fields(ConvBranchSpec, conv_branch, "conv_branch"),
        )
        self.pretrained = pretrained
        self._input_checked = False
        self._check_normalisation()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if not self._input_checked and not is_capturing():  # it was built first, and put into a model later
            self._check_normalisation()
            self._input_checked = True
        return super().forward(images)

    def _check_normalisation(self) -> None:
        if self.pretrained is not None and (preprocessor := calling_preprocessor()) is not None:
            check_normalisation(preprocessor, self.vit, self.pretrained)
            self._input_checked = True

    def init_weights(self) -> None:
        """Change nothing: the weights were loaded when the backbone was built."""
        print_log(f"ViTBackbone weights: {self.pretrained or 'random'}", "current")

    def apply(self, fn: Callable[[nn.Module], None]) -> "ViTBackbone":
        """A parent's `init_cfg` reaches every layer below it this way, and would wipe the loaded weights."""
        if getattr(fn, "__module__", None) == "mmengine.model.weight_init":
            return self
        return super().apply(fn)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any, **kwargs: Any) -> None:
        ours = (prefix + "vit.", prefix + "levels.", prefix + "conv_branch.")
        if foreign := [key for key in state_dict if key.startswith(prefix) and not key.startswith(ours)]:
            raise InputError(
                f"The checkpoint holds another kind of backbone ({list_briefly(foreign)}), so ViTBackbone "
                "would load nothing from it. Set load_from=None, and give ViT weights as pretrained=. To "
                "keep its neck and heads, run `vit-backbone swap --keep-heads`."
            )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
