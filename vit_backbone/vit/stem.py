"""A hybrid's stem: a ResNet whose feature map supplies the tokens."""

from torch import Tensor, nn

from ..errors import InputError


class ResNetStem(nn.Module):
    """The stages up to `stride`, under torchvision's names, so that its weights and timm's fit."""

    def __init__(self, name: str, stride: int) -> None:
        super().__init__()
        try:
            from torchvision import models
        except ImportError as error:
            raise InputError(f"stem={name!r} needs torchvision. Run: pip install torchvision") from error
        stages = stride.bit_length() - 2
        for key, child in list(getattr(models, name)().named_children())[: 4 + stages]:
            self.add_module(key, child)
        self.width = (256 if name == "resnet50" else 64) * 2 ** (stages - 1)

    def forward(self, images: Tensor) -> Tensor:
        """[batch, 3, H, W] to [batch, rows * columns, width]."""
        for child in self.children():
            images = child(images)
        return images.flatten(2).transpose(1, 2)
