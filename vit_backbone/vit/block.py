"""One pre-norm transformer block."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .context import AttentionContext
from .positions import build_positions, rotate
from .spec import Grid, ViTSpec
from .windows import window_attention


class Block(nn.Module):
    def __init__(self, spec: ViTSpec, index: int) -> None:
        super().__init__()
        width = spec.width
        self.index, self.heads = index, spec.heads
        self.activation = spec.activation
        self.window = spec.window_of(index)
        self.drop_path = spec.drop_path * (index / (spec.depth - 1) if spec.depth > 1 else 1)
        self.positions = build_positions(spec) if spec.positions_in_blocks else None
        self.norm1 = nn.LayerNorm(width, eps=spec.eps)
        self.qkv = nn.Linear(width, 3 * width)
        self.attention_norm = nn.LayerNorm(width, eps=spec.eps) if spec.attention_norm else nn.Identity()
        self.proj = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width, eps=spec.eps)
        self.fc1 = nn.Linear(width, spec.mlp_width * (2 if spec.activation == "swiglu" else 1))
        self.mlp_norm = nn.LayerNorm(spec.mlp_width, eps=spec.eps) if spec.mlp_norm else nn.Identity()
        self.fc2 = nn.Linear(spec.mlp_width, width)
        self.scale1 = nn.Parameter(torch.full((width,), 0.1)) if spec.layer_scale else None
        self.scale2 = nn.Parameter(torch.full((width,), 0.1)) if spec.layer_scale else None

    def forward(self, x: Tensor, context: AttentionContext) -> Tensor:
        """Tokens [batch, length, width] to the same shape."""
        x = self.add_residual(x, self.attention(self.norm1(x), context), self.scale1)
        return self.add_residual(x, self.mlp(self.norm2(x)), self.scale2)

    def attention(self, x: Tensor, context: AttentionContext) -> Tensor:
        q, k, v = self.queries_keys_values(x, context)
        return self.proj(self.attention_norm(self.attend(q, k, v, context).transpose(1, 2).flatten(2)))

    def mlp(self, x: Tensor) -> Tensor:
        return self.fc2(self.mlp_norm(activate(self.fc1(x), self.activation)))

    def add_residual(self, x: Tensor, branch: Tensor, scale: Tensor | None) -> Tensor:
        """`x + scale * branch`. In training, drop path leaves the branch out for some images."""
        if self.training and self.drop_path:
            branch = branch * F.dropout(branch.new_ones(len(x), 1, 1), self.drop_path)
        return x + branch if scale is None else torch.addcmul(x, branch.to(x.dtype), scale)

    def queries_keys_values(self, x: Tensor, context: AttentionContext) -> tuple[Tensor, Tensor, Tensor]:
        """Each is [batch, heads, length, head width]."""
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        if context.rotary is not None:
            q, k = rotate(q, *context.rotary), rotate(k, *context.rotary)
        return q, k, v

    def attend(self, q: Tensor, k: Tensor, v: Tensor, context: AttentionContext) -> Tensor:
        if window := self._window_within(context.grid):
            return window_attention(q, k, v, context, window)
        return F.scaled_dot_product_attention(q, k, v, context.bias(q))

    def attention_weights(self, x: Tensor, context: AttentionContext) -> Tensor:
        """[batch, heads, queries, keys] for the block's input `x`. The fused kernels never store these."""
        q, k, _ = self.queries_keys_values(self.norm1(x), context)
        if window := self._window_within(context.grid):  # with one-hot values, attention returns its weights
            one_hot = torch.eye(x.shape[1], dtype=q.dtype, device=q.device).expand(*q.shape[:2], -1, -1)
            return window_attention(q, k, one_hot, context, window)
        scores, bias = q @ k.mT * q.shape[-1] ** -0.5, context.bias(q)
        return (scores if bias is None else scores + bias).softmax(-1)

    def _window_within(self, grid: Grid) -> Grid | None:
        """None where attention spans the whole grid."""
        if self.window == (0, 0):
            return None
        rows, columns = (min(span or side, side) for span, side in zip(self.window, grid))
        return None if (rows, columns) == grid else (rows, columns)


def activate(x: Tensor, name: str) -> Tensor:
    if name == "swiglu":
        gate, value = x.chunk(2, -1)
        return F.silu(gate) * value
    if name == "quick_gelu":
        return x * torch.sigmoid(1.702 * x)
    return F.gelu(x, approximate="tanh" if name == "gelu_tanh" else "none")
