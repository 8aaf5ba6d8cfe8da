"""The layers that find objects in an image and measure them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....geometry.cameras import Cameras
from ...cameras.tokens import CameraTokens
from .rays import CODE, LOG_CELLS, LOG_SIZE, LOG_UNCERTAINTY, Rays, width_across

FINER = 2  # cells along a token's side
_LATTICE = 5  # points along each side of a box's outline in the image, where the refiner reads
_DROPOUT = 0.1


class CellNet(nn.Module):
    """Tokens to a map of finer cells, each with class scores and a first guess at the box that it shows."""

    def __init__(self, width: int, dim: int, classes: int, layers: int) -> None:
        super().__init__()
        self.classes = classes
        self.stretch = nn.Linear(1, width)
        self.mixers = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 5, padding=2, groups=width),
                nn.Conv2d(width, 2 * width, 1),
                nn.GELU(),
                nn.Dropout2d(_DROPOUT),
                nn.Conv2d(2 * width, width, 1),
            )
            for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)
        self.split = nn.Linear(width, FINER**2 * dim)
        self.output = nn.Linear(dim, classes + CODE)
        with torch.no_grad():
            self.output.weight.mul_(0.1)
            self.output.bias.zero_()[:classes] = -4.6
            code = self.output.bias[classes:]
            code[LOG_CELLS], code[LOG_SIZE], code[LOG_UNCERTAINTY] = 1.8, 0.5, -1.0

    def forward(self, tokens: CameraTokens, stretch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Features [batch, cameras, rows, columns, dim]; logits and codes [batch, cameras, cells, ...]."""
        (batch, cameras, rows, columns, _) = tokens.features.shape
        stretch = stretch.view(batch, cameras, rows, FINER, columns, FINER).mean((3, 5))[..., None]
        x = tokens.without_padding(
            tokens.features + self.stretch(stretch.clamp(-1, 1).to(tokens.features.dtype))
        )
        for mixer in self.mixers:  # padding is zeroed, which is what a convolution sees past an edge
            mixed = mixer(x.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            x = tokens.without_padding(x + mixed.view_as(x))
        x = tokens.without_padding(F.gelu(self.split(self.norm(x))))
        x = x.view(batch * cameras, rows, columns, FINER, -1).transpose(2, 3)
        x = x.reshape(batch, cameras, rows * FINER, columns * FINER, -1)
        out = self.output(x).float().flatten(2, 3)
        return x, out[..., : self.classes], out[..., self.classes :]


class BoxRefiner(nn.Module):
    """Reads the cells on a guessed box's outline and within it, and corrects the guess."""

    def __init__(self, dim: int, width: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(dim, dim // 2)
        self.layers = nn.Sequential(
            nn.Linear(_LATTICE**2 * (dim // 2) + CODE, width),
            nn.LayerNorm(width),
            nn.GELU(),
            nn.Dropout(_DROPOUT),
            nn.Linear(width, width),
            nn.GELU(),
        )
        self.correction = nn.Linear(width, CODE)
        nn.init.zeros_(self.correction.weight)
        nn.init.zeros_(self.correction.bias)

    def forward(
        self, features: Tensor, real: Tensor, side: float, cameras: Cameras, rays: Rays, guesses: Tensor
    ) -> Tensor:
        """`guesses` is [batch, cameras, K, CODE], one for each line of `rays`; a cell has `side` pixels."""
        with torch.no_grad():
            pixels, _ = cameras.project(_lattice(rays, rays.boxes(guesses)).flatten(2, 3))
        maps = self.narrow(features) * real.view_as(features[..., :1])
        read = read_pixels(maps, pixels, side).reshape(*guesses.shape[:3], -1)
        known = torch.cat([0 * guesses[..., :2], guesses[..., 2:]], -1)
        return guesses + self.correction(self.layers(torch.cat([read, known], -1).to(features.dtype))).float()


def read_pixels(maps: Tensor, pixels: Tensor, side: float) -> Tensor:
    """[batch, cameras, K, width] in float32: what each camera's map shows at its K pixels, or 0 outside it.

    `maps` is [batch, cameras, rows, columns, width], in cells of `side` pixels.
    """
    places = torch.stack([(pixels[..., i] + 0.5) / (side * maps.shape[3 - i]) for i in (0, 1)], -1)
    places = 2 * places.flatten(0, 1)[:, None].clamp(-1, 2) - 1
    read = F.grid_sample(maps.flatten(0, 1).permute(0, 3, 1, 2).float(), places, align_corners=False)
    return read[:, :, 0].mT.unflatten(0, pixels.shape[:2])


def _lattice(rays: Rays, boxes: Tensor) -> Tensor:
    """[..., points, 3]: an upright lattice through each box's centre, which faces the camera."""
    steps = torch.linspace(-0.5, 0.5, _LATTICE, device=boxes.device)[:, None]
    across = (width_across(boxes, rays.right)[..., None] * rays.right)[..., None, :] * steps
    above = (boxes[..., 5:6] * rays.up)[..., None, :] * steps
    return boxes[..., None, :3] + (above[..., None, :] + across[..., None, :, :]).flatten(-3, -2)
