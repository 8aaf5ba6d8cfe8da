"""A hybrid's stem: a ResNet whose feature map supplies the tokens."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ..errors import InputError
from .images import region_mask


class ResNetStem(nn.Module):
    """The stages up to `stride`, under torchvision's names, so that its weights and timm's fit."""

    def __init__(self, name: str, stride: int) -> None:
        super().__init__()
        try:
            from torchvision import models
        except ImportError as error:
            raise InputError(f"{name} needs torchvision. Run: pip install torchvision") from error
        self.name, stages = name, stride.bit_length() - 2
        for key, child in list(getattr(models, name)().named_children())[: 4 + stages]:
            self.add_module(key, child)
        self.width = (256 if name == "resnet50" else 64) * 2 ** (stages - 1)

    def load_resnet(self, state: dict[str, Tensor], source: str) -> None:
        """Load these stages from the state of a whole ResNet. `source` names it in an error."""
        stages = dict(self.named_children())
        try:
            self.load_state_dict({k: v for k, v in state.items() if k.partition(".")[0] in stages})
        except RuntimeError as error:
            raise InputError(f"{source} is no {self.name}: {' '.join(str(error).split())}"[:400]) from error

    def forward(self, images: Tensor, sizes: Tensor | None = None) -> list[Tensor]:
        """Images [batch, 3, H, W] to each stage's map, from stride 4 on.

        In a padded batch, `sizes` [batch, 2] gives each image's own height and width, as multiples of the
        last stride. Padding is zeroed before each convolution, which then sees what it sees at an edge.
        """

        def without_padding(x: Tensor) -> Tensor:
            if sizes is None:
                return x
            return x * region_mask(sizes * x.shape[2] // images.shape[2], (x.shape[2], x.shape[3]))[:, None]

        conv, norm, relu, pool, *stages = self.children()
        x, maps = without_padding(pool(without_padding(relu(norm(conv(without_padding(images))))))), []
        for stage in stages:
            for block in stage.children():
                x = block(x) if sizes is None else _run_residual_block(block, x, without_padding)
            maps.append(x)
        return maps


def _run_residual_block(block: Any, x: Tensor, without_padding: Callable[[Tensor], Tensor]) -> Tensor:
    branch = block.bn2(block.conv2(without_padding(block.relu(block.bn1(block.conv1(x))))))
    if hasattr(block, "conv3"):  # a bottleneck
        branch = block.bn3(block.conv3(block.relu(branch)))
    return without_padding(block.relu(branch + (x if block.downsample is None else block.downsample(x))))
