"""One pre-norm transformer block."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .dense import Dense
from .layout import Grid, Layout
from .positions import build_positions, rotate
from .sparse import sparse_attention
from .spec import ViTSpec
from .windows import window_attention

_CPU_ROWS = 512  # tokens that go through the MLP at once, so that its wide middle stays in the cache


class Layers(NamedTuple):
    """The parts of a block that int8 replaces. `hidden` is the MLP's first layer and its activation."""

    qkv: Callable[[Tensor], Tensor]
    proj: Callable[[Tensor], Tensor]
    hidden: Callable[[Tensor], Tensor]
    fc2: Callable[[Tensor], Tensor]


def activate(x: Tensor, name: str) -> Tensor:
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
        self.positions = build_positions(spec) if spec.positions_in_blocks else None
        self.norm1 = nn.LayerNorm(width, eps=spec.eps)
        self.qkv = Dense(width, 3 * width)
        self.proj = Dense(width, width)
        self.norm2 = nn.LayerNorm(width, eps=spec.eps)
        self.fc1 = Dense(width, spec.mlp_width * (2 if spec.activation == "swiglu" else 1))
        self.fc2 = Dense(spec.mlp_width, width)
        self.scale1 = nn.Parameter(torch.full((width,), 0.1)) if spec.layer_scale else None
        self.scale2 = nn.Parameter(torch.full((width,), 0.1)) if spec.layer_scale else None

    def layers(self) -> Layers:
        return Layers(self.qkv, self.proj, lambda x: activate(self.fc1(x), self.activation), self.fc2)

    def forward(self, x: Tensor, layout: Layout, layers: Layers | None = None, split: bool = False) -> Tensor:
        """`split` works in cache-sized pieces, which suits inference on a CPU."""
        qkv, proj, hidden, fc2 = layers or self.layers()

        def finish(x: Tensor, attended: Tensor) -> Tensor:
            x = self._add(x, proj(attended), self.scale1)
            return self._add(x, fc2(hidden(self.norm2(x))), self.scale2)

        attended = self._attend(qkv(self.norm1(x)), layout, split)
        if not split:
            return finish(x, attended)
        pieces = (rows.chunk(-(-x.shape[:2].numel() // _CPU_ROWS), 1) for rows in (x, attended))
        return torch.cat(list(map(finish, *pieces)), 1)

    def probabilities(self, x: Tensor, layout: Layout) -> Tensor:
        """The attention weights that the fused kernels never store."""
        q, k, _ = self._heads(self.qkv(self.norm1(x)), layout)
        if window := self._window(layout.grid):  # with one-hot values, attention returns its weights
            one_hot = torch.eye(x.shape[1], dtype=q.dtype, device=q.device).expand(*q.shape[:2], -1, -1)
            return window_attention(q, k, one_hot, layout, window)
        scores, bias = q @ k.mT * q.shape[-1] ** -0.5, layout.mask(q)
        return (scores if bias is None else scores + bias).softmax(-1)

    def _window(self, grid: Grid) -> Grid | None:
        if self.window == (0, 0):
            return None
        rows, columns = (min(span or side, side) for span, side in zip(self.window, grid))
        return None if (rows, columns) == grid else (rows, columns)

    def _heads(self, qkv: Tensor, layout: Layout) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        return (
            (q, k, v) if layout.rotary is None else (rotate(q, *layout.rotary), rotate(k, *layout.rotary), v)
        )

    def _attend(self, qkv: Tensor, layout: Layout, split: bool) -> Tensor:
        q, k, v = self._heads(qkv, layout)
        if layout.tiles is not None:
            out = sparse_attention(q, k, v, layout)
        elif window := self._window(layout.grid):
            out = window_attention(q, k, v, layout, window)
        else:
            k, v = (k.contiguous(), v.contiguous()) if split else (k, v)
            out = F.scaled_dot_product_attention(q, k, v, layout.mask(q))
        return out.transpose(1, 2).flatten(2)

    def _add(self, x: Tensor, branch: Tensor, scale: Tensor | None) -> Tensor:
        if self.training and self.drop_path:
            branch = branch * F.dropout(branch.new_ones(len(x), 1, 1), self.drop_path)
        return x + branch if scale is None else torch.addcmul(x, branch.to(x.dtype), scale)
