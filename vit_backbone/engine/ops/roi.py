"""RoIAlign: torchvision's kernel on a GPU, and a sparse matrix product on the CPU.

torchvision's CPU backward runs on one thread and took a third of a Faster R-CNN training step.
"""

from typing import Any

import torch
import torch.nn.functional as F
import torchvision  # noqa: F401  (registers torch.ops.torchvision)
from torch import Tensor

from ... import internals
from . import MissingOpError

__all__ = ["roi_align_backward", "roi_align_forward"]


def _geometry(options: dict[str, Any]) -> tuple[float, int, int]:
    if options["pool_mode"] != 1:
        raise MissingOpError("The mmcv op 'roi_align' has a fallback only for pool_mode='avg'; use that.")
    return options["spatial_scale"], options["aligned_height"], options["aligned_width"]


def _axis_weights(start: Tensor, length: Tensor, bins: int, size: int, ratio: int) -> tuple[Tensor, Tensor]:
    """The cells that each bin averages along one axis, and their weights: both [rois, bins, cells]."""
    step = (length / bins)[:, None, None]
    count = torch.full_like(step, ratio) if ratio > 0 else step.ceil().clamp(min=0)
    sample = torch.arange(max(int(count.max()), 1))
    at = (
        start[:, None, None] + torch.arange(bins)[:, None] * step + (sample + 0.5) * step / count.clamp(min=1)
    )
    share = ((sample < count) & (at >= -1) & (at <= size)) / count.clamp(min=1)
    at = at.clamp(0, size - 1)
    low = at.long()
    first = low.amin(-1, keepdim=True)
    weights = at.new_zeros(len(at), bins, int((low - first).max()) + 2)
    weights.scatter_add_(-1, low - first, share * (1 - (at - low)))
    weights.scatter_add_(-1, low - first + 1, share * (at - low))
    return first + torch.arange(weights.shape[-1]), weights


def _matrix(rois: Tensor, height: int, width: int, options: dict[str, Any]) -> tuple[Tensor, Tensor, Tensor]:
    """The non-zero entries of the map from input cells to output bins: bins, cells and weights."""
    scale, bins_y, bins_x = _geometry(options)
    corners = rois[:, 1:] * scale - (0.5 if options["aligned"] else 0)
    sides = corners[:, 2:] - corners[:, :2]
    sides = sides if options["aligned"] else sides.clamp(min=1)
    y, weight_y = _axis_weights(corners[:, 1], sides[:, 1], bins_y, height, options["sampling_ratio"])
    x, weight_x = _axis_weights(corners[:, 0], sides[:, 0], bins_x, width, options["sampling_ratio"])
    weights = weight_y[:, :, None, :, None] * weight_x[:, None, :, None, :]
    roi, i, j, p, q = weights.nonzero(as_tuple=True)
    cells = (rois[roi, 0].long() * height + y[roi, i, p]) * width + x[roi, j, q]
    return (roi * bins_y + i) * bins_x + j, cells, weights[roi, i, j, p, q]


def _multiply(rows: Tensor, columns: Tensor, weights: Tensor, source: Tensor, target: Tensor) -> None:
    """target = matrix @ source, over the cells of [N, C, H, W] maps. `rows` is sorted."""
    n, c, h, w = target.shape
    offsets = torch.searchsorted(rows, torch.arange(n * h * w))
    table = source.permute(0, 2, 3, 1).reshape(-1, c).contiguous()
    product = F.embedding_bag(columns, table, offsets, mode="sum", per_sample_weights=weights)
    target.copy_(product.view(n, h, w, c).permute(0, 3, 1, 2))


def _is_plain_cpu(rois: Tensor) -> bool:
    return rois.device.type == "cpu" and len(rois) > 0 and bool(rois.isfinite().all())


def roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, argmax_y: Tensor, argmax_x: Tensor, **options: Any
) -> None:
    rois = rois.to(features)
    if _is_plain_cpu(rois):
        _multiply(*_matrix(rois, features.shape[2], features.shape[3], options), features, output)
    else:
        sampling = options["sampling_ratio"], options["aligned"]
        output.copy_(torch.ops.torchvision.roi_align(features, rois, *_geometry(options), *sampling))


def roi_align_backward(
    grad: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, grad_input: Tensor, **options: Any
) -> None:
    rois = rois.to(grad)
    if _is_plain_cpu(rois):
        bins, cells, weights = _matrix(rois, grad_input.shape[2], grad_input.shape[3], options)
        cells, order = cells.sort(stable=True)
        _multiply(cells, bins[order], weights[order], grad, grad_input)
    else:
        sampling = options["sampling_ratio"], options["aligned"]
        grad_input.copy_(
            internals.roi_align_backward(grad, rois, *_geometry(options), *grad_input.shape, *sampling)
        )
