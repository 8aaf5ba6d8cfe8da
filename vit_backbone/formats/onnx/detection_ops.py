"""NMS and RoIAlign with outputs of a fixed shape, as torch operators that become ONNX's own."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from onnxscript import opset20 as onnx
from torch import Tensor


@torch.library.custom_op("vit_backbone::nms", mutates_args=())
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, count: int) -> Tensor:
    """The indices of the `count` best survivors with a score above 0, and then -1."""
    kept = torchvision.ops.nms(boxes, scores, iou_threshold)
    return F.pad(kept[scores[kept] > 0], (0, count), value=-1)[:count].clone()


@nms.register_fake
def _(boxes: Tensor, scores: Tensor, iou_threshold: float, count: int) -> Tensor:
    return boxes.new_empty(count, dtype=torch.long)


def _onnx_nms(boxes: Any, scores: Any, iou_threshold: float, count: int) -> Any:
    def whole(*values: int) -> Any:
        return onnx.Constant(value_ints=list(values))

    thresholds = (onnx.Constant(value_floats=[value]) for value in (iou_threshold, 0.0))
    boxes, scores = onnx.Unsqueeze(boxes, whole(0)), onnx.Unsqueeze(scores, whole(0, 1))
    rows = onnx.NonMaxSuppression(boxes, scores, whole(count), *thresholds)  # batch, class and box
    kept = onnx.Gather(rows, onnx.Constant(value_int=2), axis=1)
    return onnx.Slice(onnx.Concat(kept, whole(*[-1] * count), axis=0), whole(0), whole(count))


@torch.library.custom_op("vit_backbone::roi_align", mutates_args=())
def roi_align(
    maps: Tensor, boxes: Tensor, size: list[int], scale: float, samples: int, aligned: bool
) -> Tensor:
    """`maps` is of one image."""
    return torchvision.ops.roi_align(maps, [boxes], size, scale, samples, aligned)


@roi_align.register_fake
def _(maps: Tensor, boxes: Tensor, size: list[int], scale: float, samples: int, aligned: bool) -> Tensor:
    return maps.new_empty(boxes.shape[0], maps.shape[1], *size)


def _onnx_roi_align(maps: Any, boxes: Any, size: list[int], scale: float, samples: int, aligned: bool) -> Any:
    return onnx.RoiAlign(
        maps,
        boxes,
        onnx.Constant(value_ints=[0] * boxes.shape[0]),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=size[0],
        output_width=size[1],
        sampling_ratio=max(samples, 0),
        spatial_scale=scale,
    )


TRANSLATIONS: dict[Any, Callable] = {
    torch.ops.vit_backbone.nms.default: _onnx_nms,
    torch.ops.vit_backbone.roi_align.default: _onnx_roi_align,
}
