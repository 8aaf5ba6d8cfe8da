"""Image backbones behind one interface: normalised images to one channels-last map."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import InputError
from ...vit.images import normalize, pad_to_multiple
from ...vit.model import ViT
from ...vit.spec import IMAGENET_MEAN, IMAGENET_STD, RGB
from ...vit.weights.sources import read_checkpoint


class ImageBackbone(nn.Module):
    """[M, 3, H, W] to [M, ceil(H / stride), ceil(W / stride), width]. Subclass it for another network."""

    width: int
    stride: int
    mean: RGB = IMAGENET_MEAN
    std: RGB = IMAGENET_STD

    @property
    def setting(self) -> str:
        """Whatever changes the output and is not in the state dict. The feature cache is keyed by it."""
        return ""

    @property
    def shares_work(self) -> bool:
        """Whether the images of a call affect each other, so that a call must be one sample's cameras."""
        return False

    def from_pixels(self, pixels: Tensor, like: Tensor) -> Tensor:
        """The output for RGB images that are not normalised yet, on the device and in the dtype of `like`."""
        return self(normalize(pixels, self.mean, self.std, like))


class ViTFeatures(ImageBackbone):
    """The patch tokens of one or more blocks, side by side."""

    def __init__(self, vit: ViT, blocks: Sequence[int] = (-1,)) -> None:
        super().__init__()
        if not {-1, vit.spec.depth - 1} & set(blocks):
            raise InputError(f"blocks must include the last one, -1, not only {tuple(blocks)}.")
        self.vit, self.blocks = vit, tuple(blocks)
        self.width, self.stride = vit.spec.width * len(blocks), vit.spec.patch
        self.mean, self.std = vit.mean, vit.std

    @property
    def setting(self) -> str:
        return str(self.blocks) + ("" if self.vit.is_exact else f"{self.vit.shortcuts} {self.vit.engine}")

    @property
    def shares_work(self) -> bool:
        return not self.vit.shortcuts.keeps_grid

    def forward(self, images: Tensor) -> Tensor:
        out = self.vit(images[None], self.blocks)
        return torch.cat(out.hidden, -1)[0].unflatten(1, out.grid)


class ResNetFeatures(ImageBackbone):
    """ResNet-50 up to its stride-16 stage. Batch norm stays fixed, so that batch mates never mix.

    With `fine`, each cell also holds the four cells of the stride-8 stage that it covers.
    """

    width, stride = 1024, 16

    def __init__(self, pretrained: str | None = "timm/resnet50.a1_in1k", fine: bool = False) -> None:
        super().__init__()
        self.fine, self.width = fine, 3072 if fine else 1024
        try:
            from torchvision.models import resnet50
        except ImportError as error:
            raise InputError("ResNet-50 needs torchvision. Run: pip install torchvision") from error
        net = resnet50()
        if pretrained is not None:
            try:
                net.load_state_dict(read_checkpoint(pretrained).state)
            except RuntimeError as error:
                raise InputError(
                    f"{pretrained} is no timm or torchvision ResNet-50: {error}"[:400]
                ) from error
        self.stages = nn.Sequential(*list(net.children())[:7]).eval()

    @property
    def setting(self) -> str:
        return "fine" if self.fine else ""

    def train(self, mode: bool = True) -> "ResNetFeatures":
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        early = self.stages[:-1](images.contiguous(memory_format=torch.channels_last))
        maps = self.stages[-1](early)
        if self.fine:
            maps = torch.cat([maps, F.pixel_unshuffle(pad_to_multiple(early, 2), 2)], 1)
        return maps.permute(0, 2, 3, 1)
