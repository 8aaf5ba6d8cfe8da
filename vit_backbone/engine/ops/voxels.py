"""Points to voxels, and convolutions over the voxels that are filled."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .gradients import add_gradients

__all__ = [
    "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward",
    "dynamic_voxelize_forward",
    "get_indice_pairs_2d_forward",
    "get_indice_pairs_3d_forward",
    "indice_conv_backward",
    "indice_conv_forward",
]


def dynamic_voxelize_forward(points: Tensor, size: Tensor, limits: Tensor, voxels: Tensor, NDim: int) -> None:
    """Each point's voxel as z, y, x, or -1 outside the limits."""
    size, (low, high) = size.to(points), limits.to(points).split(NDim)
    cells = ((points[:, :NDim] - low) / size).floor()
    inside = ((cells >= 0) & (cells < ((high - low) / size).round())).all(1, keepdim=True)
    voxels.copy_(torch.where(inside, cells.flip(1), -1))


def _pool(features: Tensor, voxel_of_point: Tensor, voxels: int, reduction: str) -> Tensor:
    """The points of voxel -1 go to a row that is dropped."""
    rows = (voxel_of_point.long() + 1)[:, None].expand_as(features)
    pooled = features.new_full((voxels + 1, features.shape[1]), -torch.inf)  # so that it ties with no maximum
    return pooled.scatter_reduce(0, rows, features, reduction.replace("max", "amax"), include_self=False)[1:]


def dynamic_point_to_voxel_forward(features: Tensor, cells: Tensor, reduction: str) -> tuple[Tensor, ...]:
    """The filled voxels' features and cells, each point's voxel, and each voxel's number of points."""
    inside, voxel_of_point = (cells >= 0).all(1), torch.full_like(cells[:, 0], -1).long()
    filled, voxel_of_point[inside], counts = cells[inside].unique(
        dim=0, return_inverse=True, return_counts=True
    )
    return _pool(features, voxel_of_point, len(filled), reduction), filled, voxel_of_point, counts


def dynamic_point_to_voxel_backward(
    grad_features: Tensor,
    grad_output: Tensor,
    features: Tensor,
    _output: Tensor,
    voxel_of_point: Tensor,
    counts: Tensor,
    reduction: str,
) -> None:
    add_gradients(
        lambda x: _pool(x, voxel_of_point, len(counts), reduction), [features], grad_output, [grad_features]
    )


def get_indice_pairs_3d_forward(
    voxels: Tensor,
    _batch: int,
    out_shape: Sequence[int],
    _shape: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    _out_padding: Sequence[int],
    submanifold: int,
    transposed: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Which input feeds which output through each tap of the kernel.

    `voxels` holds a sample's number and a cell in each row. A submanifold convolution fills no new voxel.
    Returns the output's voxels, the pairs as [taps, 2, inputs] padded with -1, and each tap's count.
    """
    if submanifold:
        stride, padding = [1] * len(kernel), [size // 2 for size in kernel]
    row, cells = voxels.long().new_tensor, voxels[:, 1:].long()
    taps = torch.cartesian_prod(*(torch.arange(size, device=voxels.device) for size in kernel))[:, None]
    shift = taps * row(dilation) - row(padding)
    reached = cells * row(stride) + shift if transposed else (cells - shift) // row(stride)
    valid = (reached >= 0) & (reached < row(out_shape))
    valid = (valid if transposed else valid & ((cells - shift) % row(stride) == 0)).all(-1)

    steps = row([math.prod(out_shape[axis:]) for axis in range(len(kernel) + 1)])
    keys = voxels[:, 0] * steps[0] + (reached * steps[1:]).sum(-1)
    if submanifold:
        filled, (known, order) = voxels, (voxels * steps).sum(1).sort()
        outputs = torch.searchsorted(known, keys).clamp(max=len(known) - 1)
        valid, outputs = valid & (known[outputs] == keys), order[outputs]
    else:
        known = keys[valid].unique()
        filled = torch.cat([known[:, None] // steps[0], known[:, None] // steps[1:] % row(out_shape)], 1)
        outputs = torch.searchsorted(known, keys)
    valid, inputs = valid.byte().sort(descending=True, stable=True)
    pairs = torch.where(valid.bool()[:, None], torch.stack([inputs, outputs.gather(1, inputs)], 1), -1)
    return filled.int(), pairs.int(), valid.sum(1).int()


get_indice_pairs_2d_forward = get_indice_pairs_3d_forward


def indice_conv_forward(
    features: Tensor, weight: Tensor, pairs: Tensor, counts: Tensor, outputs: int, inverse: int, _subm: int
) -> Tensor:
    output = features.new_zeros(outputs, weight.shape[-1])
    for tap, tap_pairs, count in zip(weight.flatten(0, -3), pairs.long(), counts.tolist()):
        source, target = tap_pairs[:, :count].flip(0) if inverse else tap_pairs[:, :count]
        output.index_add_(0, target, features.index_select(0, source) @ tap)
    return output


def indice_conv_backward(
    features: Tensor, weight: Tensor, grad_output: Tensor, pairs: Tensor, counts: Tensor, *flags: int
) -> list[Tensor]:
    gradients = [torch.zeros_like(features), torch.zeros_like(weight)]
    add_gradients(
        lambda x, w: indice_conv_forward(x, w, pairs, counts, len(grad_output), *flags),
        [features, weight],
        grad_output,
        gradients,
    )
    return gradients
