"""A block that works in pieces on a CPU, to save memory, and can attend sparsely."""

import torch
from torch import Tensor, nn

from ...tensors import concatenate, is_capturing
from ..block import Block
from ..context import AttentionContext
from . import int8
from .bfloat16 import attention_by_products, suits_products
from .linear import quick_layers
from .sparse import SparseContext, sparse_attention

_ATTENTION_ROWS = 1024  # small images go through attention together, up to about this many tokens
_MLP_ROWS = 2048  # tokens that go through the MLP at once: smaller pieces make the cores wait for each other


def is_cpu_inference(module: nn.Module, x: Tensor) -> bool:
    return x.device.type == "cpu" and not (is_capturing() or torch.is_grad_enabled() or module.training)


class FastBlock(Block):
    """The same weights and, unless it rounds or attends sparsely, the same function as `Block`."""

    def forward(self, x: Tensor, context: AttentionContext) -> Tensor:
        if not is_cpu_inference(self, x):
            with quick_layers(x):
                return super().forward(x, context)
        # Where an image is flat, the first block works on differences that 8 bits round away.
        with quick_layers(x, self if self.index and int8.is_allowed.get() else None):
            return self._in_pieces(x, context)

    def _in_pieces(self, x: Tensor, context: AttentionContext) -> Tensor:
        step, pieces = max(_ATTENTION_ROWS // x.shape[1], 1), []
        for first in range(0, len(x), step):
            images, local = x[first : first + step], context.of_images(slice(first, first + step))
            images = self.add_residual(images, self.attention(self.norm1(images), local), self.scale1)
            rows = images.flatten(0, 1)[None]
            for piece in rows.chunk(-(-rows.shape[1] // _MLP_ROWS), 1):
                pieces.append(self.add_residual(piece, self.mlp(self.norm2(piece)), self.scale2))
        return concatenate(pieces, 1).view_as(x)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, context: AttentionContext) -> Tensor:
        if isinstance(context, SparseContext) and context.tiles is not None:
            return sparse_attention(q, k, v, context)
        if context.relative_bias is None and self.window == (0, 0) and suits_products(q):
            return attention_by_products(q, k, v, context.key_bias)
        if q.device.type == "cpu" and not is_capturing():
            k, v = k.contiguous(), v.contiguous()  # the kernel reads them once for each tile of queries
            q = q.contiguous() if q.requires_grad else q  # and its backward pass reads these as often
        return super().attend(q, k, v, context)
