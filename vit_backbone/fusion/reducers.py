"""Fewer visual tokens. Each module turns `CameraTokens` into a stream for the adapter."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ..bev.cross_attention import BEVCrossAttention
from ..bev.deformable import feed_forward
from ..bev.grid import BEVGrid
from ..errors import InputError
from ..multicam.tokens import CameraTokens, flatten


class TokenPooling(nn.Module):
    """The mean of each `size` by `size` square of a camera's tokens. Edge squares are smaller."""

    def __init__(self, size: int = 2) -> None:
        super().__init__()
        if size < 1:
            raise InputError(f"size must be 1 or more, not {size}.")
        self.size = size

    def forward(self, cameras: CameraTokens) -> list[Tensor]:
        return [flatten([self._reduce(view) for view in maps]) for maps in cameras.maps]

    def _reduce(self, view: Tensor) -> Tensor:
        kernel = [min(self.size, side) for side in view.shape[:2]]
        return F.avg_pool2d(view.permute(2, 0, 1), kernel, ceil_mode=True).permute(1, 2, 0)


class TokenShuffle(TokenPooling):
    """Pixel shuffle: each square becomes one token, `size` squared times as wide, and nothing is lost."""

    def _reduce(self, view: Tensor) -> Tensor:
        view = F.pad(view, (0, 0, 0, -view.shape[1] % self.size, 0, -view.shape[0] % self.size))
        return rearrange(view, "(h p) (w q) c -> h w (p q c)", p=self.size, q=self.size)


class TokenResampler(nn.Module):
    """Exactly `tokens` learned queries that attend to all cameras, whatever the rig."""

    def __init__(self, dim: int = 256, tokens: int = 64, heads: int = 4, layers: int = 1) -> None:
        super().__init__()
        if dim % heads or min(tokens, layers) < 1:
            raise InputError(f"heads ({heads}) must divide dim ({dim}); tokens and layers must be 1 or more.")
        self.queries = nn.Parameter(torch.randn(tokens, dim))
        self.norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(layers + 1))
        self.attentions = nn.ModuleList(nn.MultiheadAttention(dim, heads) for _ in range(layers))
        self.feed_forwards = nn.ModuleList(feed_forward(dim) for _ in range(layers))

    def forward(self, cameras: CameraTokens) -> Tensor:
        if (width := cameras.maps[0][0].shape[-1]) != self.queries.shape[1]:
            raise InputError(f"The vision tokens have width {width}. Build TokenResampler with dim={width}.")
        return torch.stack([self._resample(flatten(maps)) for maps in cameras.maps])

    def _resample(self, tokens: Tensor) -> Tensor:
        x = self.queries
        for norm, attention, mlp in zip(self.norms, self.attentions, self.feed_forwards):
            x = x + attention(norm(x), tokens, tokens, need_weights=False)[0]
            x = x + mlp(x)
        return self.norms[-1](x)


class BEVTokens(nn.Module):
    """One token for each cell of a coarse grid, in the order of a flattened [y, x] map."""

    def __init__(self, dim: int = 256, reach: float = 32.0, cell: float = 4.0, layers: int = 1) -> None:
        super().__init__()
        self.attention = BEVCrossAttention(dim, BEVGrid(reach, cell), layers=layers)

    def forward(self, cameras: CameraTokens) -> Tensor:
        return self.attention(cameras).flatten(2).transpose(1, 2)
