"""The simple feature pyramid of ViTDet (Li et al., 2022): one token grid to maps of several strides."""

import torch
import torch.nn.functional as F
from einops.layers.torch import Rearrange
from torch import Tensor, nn

from ...vit.speed.linear import QuickLinear
from .padding import cells, fill_padding


def _doubling(inputs: int, outputs: int) -> QuickLinear:
    """It starts as a plain enlargement: four random projections would be a chequerboard."""
    layer = QuickLinear(inputs, 4 * outputs)
    for parameter in layer.parameters():
        parameter.data = torch.cat([parameter.data[:outputs]] * 4)
    return layer


class PyramidLevel(nn.Module):
    """Tokens [batch, rows, columns, sources * width] to a map [batch, channels, H, W] of another stride.

    Cell (i, j) of a map with stride s describes the pixels from (i s, j s) up to ((i + 1) s, (j + 1) s).
    A map finer than the tokens also reads those pixels.
    """

    def __init__(
        self, width: int, sources: int, channels: int, token_stride: int, stride: int, refine: bool
    ) -> None:
        super().__init__()
        self.token_stride, self.stride = token_stride, stride
        self.pool = max(stride // token_stride, 1)
        layers: list[nn.Module] = [QuickLinear(sources * width, width)] if sources > 1 else []
        for doubling in range(max(token_stride // stride, 1).bit_length() - 1):
            if doubling:
                layers += [nn.LayerNorm(width), nn.GELU()]
            half = max(width // 2, 16)
            # A transposed convolution with kernel and stride 2.
            layers += [_doubling(width, half), Rearrange("b h w (p q c) -> b (h p) (w q) c", p=2, q=2)]
            width = half
        self.resample = nn.Sequential(*layers)
        self.pixels = None
        if stride < token_stride:
            squares = Rearrange("b c (h p) (w q) -> b h w (c p q)", p=stride, q=stride)
            self.pixels = nn.Sequential(
                squares, QuickLinear(3 * stride**2, width), nn.GELU(), QuickLinear(width, width)
            )
        layers = [QuickLinear(width, channels, bias=False), nn.LayerNorm(channels)]
        if refine:
            layers += [
                Rearrange("b h w c -> b c h w"),
                nn.Conv2d(channels, channels, 3, padding=1, bias=False),
                Rearrange("b c h w -> b h w c"),
                nn.LayerNorm(channels),
            ]
        self.layers = nn.Sequential(*layers)

    def forward(self, tokens: Tensor, images: Tensor, grids: Tensor | None) -> Tensor:
        """In a padded batch, `grids` [batch, 2] is how many rows and columns of tokens each image fills."""
        if self.pool > 1:
            x = fill_padding(tokens.permute(0, 3, 1, 2), grids, -1e4)
            tokens = F.max_pool2d(x, self.pool, ceil_mode=True).permute(0, 2, 3, 1)
        tokens = self.resample(tokens)
        if self.pixels is not None:
            tokens = tokens + self.pixels(images)
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d) and grids is not None:
                tokens = fill_padding(tokens, cells(grids * self.token_stride, self.stride))
            tokens = layer(tokens)
        return tokens.permute(0, 3, 1, 2)
