"""Non-maximum suppression."""

import torch
from torch import Tensor
from torchvision import ops

__all__ = ["nms", "nms_match", "softnms"]


def _extended(boxes: Tensor, offset: int) -> Tensor:
    """With offset 1, mmcv counts the last row and column as inside a box."""
    return torch.cat([boxes[:, :2], boxes[:, 2:4] + offset], 1).float()


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return ops.nms(_extended(boxes, offset), scores.float(), iou_threshold)


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """`method` is 0 for hard, 1 for linear and 2 for Gaussian decay."""
    areas, left = _extended(boxes, offset), torch.arange(len(boxes))
    kept: list[int] = []
    while len(left):
        best = int(scores.argmax())
        dets[len(kept), :4], dets[len(kept), 4] = boxes[left[best]], scores[best]
        kept.append(int(left[best]))
        iou = ops.box_iou(areas[left[best], None], areas[left])[0].nan_to_num()
        if method == 2:
            scores = scores * torch.exp(-(iou**2) / sigma)
        else:
            scores = scores * torch.where(iou >= iou_threshold, (1 - iou) * method, 1)
        alive = scores >= min_score
        alive[best] = False
        left, scores = left[alive], scores[alive]
    return torch.tensor(kept, dtype=torch.long)


def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    """Groups of indices: a kept box, then the boxes that it suppresses."""
    left, groups = dets[:, 4].argsort(descending=True), []
    while len(left):
        matched = ops.box_iou(dets[left[:1], :4], dets[left, :4])[0] >= iou_threshold
        matched[0] = True
        groups.append(left[matched].tolist())
        left = left[~matched]
    return groups
