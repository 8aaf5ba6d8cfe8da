"""Multi-scale deformable attention, whose kernel mmcv calls only for tensors on a GPU."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...geometry.interpolation import surrounding_cells
from .gradients import add_gradients

__all__ = ["ms_deform_attn_backward", "ms_deform_attn_forward"]


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    """The levels' shapes stay on the device. mmcv's own version in torch reads each of them back.

    Args:
        value: [batch, cells of all levels, heads, width].
        shapes: [levels, 2], each level's height and width.
        starts: [levels], each level's first cell.
        locations: [batch, queries, heads, levels, points, 2], x and y from 0 to 1.
        weights: [batch, queries, heads, levels, points].
        im2col_step: Only the compiled kernel needs it.
    """
    (batch, length, heads, width), device = value.shape, value.device
    (x, y), (rows, columns) = locations.unbind(-1), shapes[:, None].unbind(-1)
    cells, shares = surrounding_cells((y * rows - 0.5, x * columns - 0.5), (rows, columns))
    first = starts + length * torch.arange(batch, device=device)[:, None, None, None]
    first = first * heads + torch.arange(heads, device=device)[:, None]
    read = F.embedding_bag(
        (cells * heads + first[..., None, None]).flatten(3).flatten(0, 2),
        value.reshape(-1, width),
        mode="sum",
        per_sample_weights=(shares * weights[..., None]).flatten(3).flatten(0, 2),
    )
    return read.view(batch, -1, heads * width)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    *gradients: Tensor,
    im2col_step: int,
) -> None:
    add_gradients(
        lambda v, at, w: ms_deform_attn_forward(v, shapes, starts, at, w, im2col_step),
        [value, locations, weights],
        grad_output,
        gradients,
    )
