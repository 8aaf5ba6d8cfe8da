"""RoIAlign."""

from typing import Any

import torch
import torchvision  # noqa: F401  (registers torch.ops.torchvision)
from torch import Tensor

from . import MissingOpError

__all__ = ["roi_align_backward", "roi_align_forward"]


def _geometry(options: dict[str, Any]) -> tuple[float, int, int]:
    if options["pool_mode"] != 1:
        raise MissingOpError("The mmcv op 'roi_align' has a fallback only for pool_mode='avg'; use that.")
    return options["spatial_scale"], options["aligned_height"], options["aligned_width"]


def _wide(x: Tensor) -> Tensor:
    """Half precision cannot hold pixel coordinates."""
    return x if x.dtype == torch.float64 else x.float()


def roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, argmax_y: Tensor, argmax_x: Tensor, **options: Any
) -> None:
    features, sampling = _wide(features), (options["sampling_ratio"], options["aligned"])
    output.copy_(torch.ops.torchvision.roi_align(features, rois.to(features), *_geometry(options), *sampling))


def roi_align_backward(
    grad_output: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, grad_input: Tensor, **options: Any
) -> None:
    grad, sampling = _wide(grad_output), (options["sampling_ratio"], options["aligned"])
    backward = torch.ops.torchvision._roi_align_backward
    grad_input.copy_(backward(grad, rois.to(grad), *_geometry(options), *grad_input.shape, *sampling))
