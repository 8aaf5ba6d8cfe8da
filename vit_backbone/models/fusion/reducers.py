"""Fewer visual tokens. Each module turns `CameraTokens`, or a `ViT`'s output, into a stream."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ...errors import InputError
from ...vit.tokens import Tokens
from ..bev.cross_attention import BEVCrossAttention
from ..bev.deformable import feed_forward
from ..bev.grid import BEVGrid
from ..cameras.tokens import CameraTokens


def _camera_tokens(given: CameraTokens | Tokens) -> CameraTokens:
    if isinstance(given, CameraTokens):
        return given
    if not isinstance(given, Tokens):
        raise InputError(
            f"Give the whole output of a ViT or a MultiCameraEncoder, not a {type(given).__name__}, which "
            "does not say how the tokens lie in their images."
        )
    maps = given.patches.unflatten(-2, given.grid)
    maps = maps if maps.ndim == 5 else maps[:, None]
    return CameraTokens(maps, ((given.grid,) * maps.shape[1],) * len(maps), stride=1)  # no pixels are known


class TokenPooling(nn.Module):
    """The mean of each square of a camera's tokens. Edge squares are smaller.

    Args:
        size: A square's side, in tokens.
    """

    def __init__(self, size: int = 2) -> None:
        super().__init__()
        if size < 1:
            raise InputError(f"size must be 1 or more, not {size}.")
        self.size = size

    def forward(self, cameras: CameraTokens | Tokens) -> list[Tensor]:
        """Each sample's tokens, [length, width]."""
        reduced = self._reduced(_camera_tokens(cameras))
        return [tokens[:length] for tokens, length in zip(reduced.tokens, reduced.lengths)]

    def _reduced(self, cameras: CameraTokens) -> CameraTokens:
        def squares(x: Tensor) -> Tensor:
            x = F.pad(x, (0, 0, 0, -x.shape[3] % self.size, 0, -x.shape[2] % self.size))
            return rearrange(x, "b n (h p) (w q) c -> b n h w (p q) c", p=self.size, q=self.size)

        counts = squares(cameras.real[..., None].to(cameras.features.dtype)).sum(-2)
        grids = tuple(
            tuple((-(-h // self.size), -(-w // self.size)) for h, w in sample_grids)
            for sample_grids in cameras.grids
        )
        features = self._join(squares(cameras.features), counts)
        return replace(cameras, features=features, grids=grids, stride=cameras.stride * self.size)

    def _join(self, squares: Tensor, counts: Tensor) -> Tensor:
        return squares.sum(-2) / counts.clamp(min=1)


class TokenShuffle(TokenPooling):
    """Pixel shuffle: each square becomes one token, `size` squared times as wide, and nothing is lost.

    Args:
        size: A square's side, in tokens.
    """

    def _join(self, squares: Tensor, counts: Tensor) -> Tensor:
        return squares.flatten(-2)


class TokenResampler(nn.Module):
    """Exactly `tokens` learned queries that attend to all cameras, whatever the rig.

    Args:
        dim: The width of the camera tokens, and of the result.
        tokens: How many come out.
        heads: Attention heads; they must divide `dim`.
        layers: How many times the queries read the cameras.
    """

    def __init__(self, dim: int = 256, tokens: int = 64, heads: int = 4, layers: int = 1) -> None:
        super().__init__()
        if dim % heads or min(tokens, layers) < 1:
            raise InputError(f"heads ({heads}) must divide dim ({dim}); tokens and layers must be 1 or more.")
        self.queries = nn.Parameter(torch.randn(tokens, dim))
        self.norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(layers + 1))
        self.attentions = nn.ModuleList(
            nn.MultiheadAttention(dim, heads, batch_first=True) for _ in range(layers)
        )
        self.feed_forwards = nn.ModuleList(feed_forward(dim) for _ in range(layers))

    def forward(self, cameras: CameraTokens | Tokens) -> Tensor:
        """Returns [batch, tokens, dim]."""
        cameras = _camera_tokens(cameras)
        keys, padding = (
            cameras.features.flatten(1, 3),
            ~cameras.real.flatten(1) if cameras.is_padded else None,
        )
        if (width := keys.shape[2]) != self.queries.shape[1]:
            raise InputError(f"The vision tokens have width {width}. Build TokenResampler with dim={width}.")
        x = self.queries.expand(len(keys), -1, -1)
        for norm, attention, mlp in zip(self.norms, self.attentions, self.feed_forwards):
            x = x + attention(norm(x), keys, keys, padding, need_weights=False)[0]
            x = x + mlp(x)
        return self.norms[-1](x)


class BEVTokens(nn.Module):
    """One token for each cell of a coarse grid, in the order of a flattened [y, x] map.

    Args:
        dim: The width of the camera tokens, and of the result.
        reach: Metres from the car to each side of the grid.
        cell: A cell's side in metres.
        layers: How many times the cells read the cameras.
    """

    def __init__(self, dim: int = 256, reach: float = 32.0, cell: float = 4.0, layers: int = 1) -> None:
        super().__init__()
        self.attention = BEVCrossAttention(dim, BEVGrid(reach, cell), layers=layers)

    def forward(self, cameras: CameraTokens) -> Tensor:
        """Returns [batch, cells, dim]. The tokens need calibration."""
        return self.attention(_camera_tokens(cameras)).flatten(2).transpose(1, 2)
