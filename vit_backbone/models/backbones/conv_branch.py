"""The first stages of a pretrained ResNet beside the ViT, for detail that is finer than a token."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...errors import InputError
from ...vit.images import pad_to_multiple
from ...vit.spec import IMAGENET_MEAN, IMAGENET_STD, RGB
from ...vit.stem import Mask, ResNetStem, run_residual_block
from ...vit.weights.sources import read_checkpoint
from .padding import cells

DEFAULT_CONV_WEIGHTS = "timm/resnet18.a1_in1k"
CONV_STRIDES = (4, 8)  # beside the tokens, the later stages add a mAP or two, for much time
_WIDTHS = (64, 128)  # of the stages at those strides
_ACTIVATIONS = 4  # in a stage: two blocks, with two each


@dataclass(frozen=True)
class ConvBranchSpec:
    pretrained: str | None = DEFAULT_CONV_WEIGHTS  # a timm or torchvision ResNet-18; None for random weights
    frozen_stages: int = 1  # the stem and this many stages do not learn: -1 for none, 2 or more for all

    def __post_init__(self) -> None:
        if self.frozen_stages not in range(-1, 5):
            raise InputError(f"conv_branch.frozen_stages must be in -1..4, not {self.frozen_stages!r}.")


class ConvBranch(ResNetStem):
    """ResNet-18 up to `stride`, 4 or 8, on images that were normalised with `mean` and `std`.

    Batch norm keeps its statistics, as it does in mmdet's detectors.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, spec: ConvBranchSpec, stride: int, mean: RGB, std: RGB) -> None:
        super().__init__("resnet18", stride)
        self.stride = stride
        self.channels = {
            stage_stride: _ACTIVATIONS * width
            for stage_stride, width in zip(CONV_STRIDES, _WIDTHS)
            if stage_stride <= stride
        }
        if spec.pretrained is not None:
            self.load_resnet(read_checkpoint(spec.pretrained).state, spec.pretrained)
        stem_parts = 4
        for part in (
            list(self.children())[: stem_parts + spec.frozen_stages] if spec.frozen_stages >= 0 else ()
        ):
            part.requires_grad_(False)
        given, wanted = torch.tensor([mean, std]), torch.tensor([IMAGENET_MEAN, IMAGENET_STD])
        self.register_buffer("scale", (given[1] / wanted[1])[:, None, None], persistent=False)
        self.register_buffer("shift", ((given[0] - wanted[0]) / wanted[1])[:, None, None], persistent=False)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]  # or each call copies them
        self.eval()

    def train(self, mode: bool = True) -> "ConvBranch":
        return super().train(False)

    def _run_stage(self, stage: nn.Module, x: Tensor, without_padding: Mask | None) -> tuple[Tensor, Tensor]:
        """The map is all of the stage's activations side by side.

        A detector places boxes more exactly from these than from the last one alone.
        """
        activations = []
        for block in stage.children():
            inner, x = run_residual_block(block, x, without_padding)
            activations += [inner, x]
        return x, torch.cat(activations, 1)

    def maps(self, images: Tensor, sizes: Tensor | None) -> dict[int, Tensor]:
        """Each stride's map. In a padded batch, `sizes` [batch, 2] is each image's height and width."""
        images = pad_to_multiple(images, self.stride) * self.scale + self.shift
        sizes = None if sizes is None else cells(sizes, self.stride) * self.stride
        return dict(zip(self.channels, self(images.contiguous(memory_format=torch.channels_last), sizes)))
