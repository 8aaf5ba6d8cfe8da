"""A hybrid's stem: a ResNet whose feature map supplies the tokens."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ..errors import InputError
from .images import region_mask

Mask = Callable[[Tensor], Tensor]  # sets a map's padding to zero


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
            x, stage_map = self._run_stage(stage, x, None if sizes is None else without_padding)
            maps.append(stage_map)
        return maps

    def _run_stage(self, stage: nn.Module, x: Tensor, without_padding: Mask | None) -> tuple[Tensor, Tensor]:
        """What the next stage reads, and this stage's map."""
        for block in stage.children():
            x = block(x) if without_padding is None else run_residual_block(block, x, without_padding)[1]
        return x, x


def run_residual_block(block: Any, x: Tensor, without_padding: Mask | None) -> tuple[Tensor, Tensor]:
    """The block's first activation, and its result."""
    mask = without_padding or (lambda x: x)
    inner = mask(block.relu(block.bn1(block.conv1(x))))
    branch = block.bn2(block.conv2(inner))
    if hasattr(block, "conv3"):  # a bottleneck
        branch = block.bn3(block.conv3(block.relu(branch)))
    return inner, mask(block.relu(branch + (x if block.downsample is None else block.downsample(x))))
