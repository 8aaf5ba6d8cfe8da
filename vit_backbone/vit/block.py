"""One pre-norm transformer block."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .dense import Dense
from .positions import Grid, rotate
from .spec import ViTSpec
from .windows import window_attention


class Layout(NamedTuple):
    """What attention must know of a sequence: extra tokens, CLS and registers, then the patch grid."""

    grid: Grid
    rotary: tuple[Tensor, Tensor] | None
    keep: Tensor | None = None  # [batch, 1, 1, tokens], False for padding among the extra tokens


def _activate(x: Tensor, name: str) -> Tensor:
    if name == "swiglu":
        gate, value = x.chunk(2, -1)
        return F.silu(gate) * value
    if name == "quick_gelu":
        return x * torch.sigmoid(1.702 * x)
    return F.gelu(x, approximate="tanh" if name == "gelu_tanh" else "none")


class Block(nn.Module):
    def __init__(self, spec: ViTSpec, index: int) -> None:
        super().__init__()
        width = spec.width
        self.heads = spec.heads
        self.activation = spec.activation
        self.window = spec.window_of(index)
        self.drop_path = spec.drop_path * (index / (spec.depth - 1) if spec.depth > 1 else 1)
        self.norm1 = nn.LayerNorm(width, eps=spec.eps)
        self.qkv = Dense(width, 3 * width)
        self.proj = Dense(width, width)
        self.norm2 = nn.LayerNorm(width, eps=spec.eps)
        self.fc1 = Dense(width, spec.mlp_width * (2 if spec.activation == "swiglu" else 1))
        self.fc2 = Dense(spec.mlp_width, width)
        self.scale1 = nn.Parameter(torch.full((width,), 0.1)) if spec.layer_scale else None
        self.scale2 = nn.Parameter(torch.full((width,), 0.1)) if spec.layer_scale else None

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = self._add(x, self._attend(self.norm1(x), layout), self.scale1)
        return self._add(x, self.fc2(_activate(self.fc1(self.norm2(x)), self.activation)), self.scale2)

    def _attend(self, x: Tensor, layout: Layout) -> Tensor:
        grid, rotary, keep = layout
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        if rotary is not None:
            q, k = rotate(q, *rotary), rotate(k, *rotary)
        if 0 < self.window < max(grid):
            out = window_attention(q, k, v, grid, self.window, keep)
        else:
            out = F.scaled_dot_product_attention(q, k, v, keep)
        return self.proj(out.transpose(1, 2).flatten(2))

    def _add(self, x: Tensor, branch: Tensor, scale: Tensor | None) -> Tensor:
        if self.training and self.drop_path:
            branch = branch * F.dropout(branch.new_ones(len(x), 1, 1), self.drop_path)
        return x + branch if scale is None else torch.addcmul(x, branch.to(x.dtype), scale)
