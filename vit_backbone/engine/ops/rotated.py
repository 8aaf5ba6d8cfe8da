"""Overlaps and NMS of rotated boxes: x, y, width, height and an angle from x towards y."""

import numpy as np
import torch
from torch import Tensor

__all__ = [
    "box_iou_rotated",
    "diff_iou_rotated_sort_vertices_forward",
    "iou3d_boxes_overlap_bev_forward",
    "iou3d_nms3d_forward",
    "iou3d_nms3d_normal_forward",
    "nms_rotated",
]

_FOOTPRINT = [0, 1, 3, 4, 6]  # of a 3D box
_PAIRS_AT_ONCE = 2**16


def turned(points: Tensor, angle: Tensor) -> Tensor:
    (x, y), cos, sin = points.unbind(-1), angle.cos(), angle.sin()
    return torch.stack([x * cos - y * sin, x * sin + y * cos], -1)


def _shared_area(a: Tensor, b: Tensor) -> Tensor:
    """Of each pair. The outline of `b`, cut where it crosses the lines of `a`'s sides and clamped to `a`,
    encloses their intersection. So no polygon needs sorting, and touching edges are no special case.
    """
    corners = turned(b.new_tensor([[1, 1], [-1, 1], [-1, -1], [1, -1]]) * b[:, None, 2:4] / 2, b[:, 4:])
    starts, half = turned(corners + (b - a)[:, None, :2], -a[:, 4:]), a[:, None, 2:4] / 2
    edges = starts.roll(-1, 1) - starts
    cuts = torch.cat([(half - starts) / edges, (-half - starts) / edges, 0 * starts[..., :1]], -1)
    cuts = cuts.nan_to_num().clamp(0, 1).sort().values
    x, y = (
        (starts[:, :, None] + cuts[..., None] * edges[:, :, None]).flatten(1, 2).clamp(-half, half).unbind(-1)
    )
    return (x * y.roll(-1, 1) - y * x.roll(-1, 1)).sum(1).abs() / 2


def _all_shared_areas(a: Tensor, b: Tensor) -> Tensor:
    """[len(a), len(b)]. Most pairs are too far apart to need measuring."""
    distance = torch.cdist(a[:, :2], b[:, :2], compute_mode="donot_use_mm_for_euclid_dist")
    near = distance < (a[:, 2:4].norm(dim=1)[:, None] + b[:, 2:4].norm(dim=1)) / 2
    areas = torch.zeros_like(distance)
    for pairs in near.nonzero().split(_PAIRS_AT_ONCE):
        rows, columns = pairs.unbind(1)
        areas[rows, columns] = _shared_area(a[rows], b[columns])
    return areas


def _overlap(a: Tensor, b: Tensor, over_first: bool = False, aligned: bool = False) -> Tensor:
    shared = _shared_area(a, b) if aligned else _all_shared_areas(a, b)
    first, second = (a if aligned else a[:, None])[..., 2:4].prod(-1), b[:, 2:4].prod(-1)
    return torch.where(first * second > 0, shared / (first if over_first else first + second - shared), 0)


def box_iou_rotated(a: Tensor, b: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    ious.copy_(_overlap(a, b, mode_flag == 1, aligned).flatten())


def iou3d_boxes_overlap_bev_forward(a: Tensor, b: Tensor, areas: Tensor) -> None:
    areas.copy_(_all_shared_areas(a[:, _FOOTPRINT], b[:, _FOOTPRINT]))


def _survivors(suppresses: Tensor) -> Tensor:
    """The boxes that no earlier survivor suppresses."""
    table, alive = suppresses.triu(1).cpu().numpy(), np.ones(len(suppresses), bool)
    for box, victims in enumerate(table):
        if alive[box]:
            alive &= ~victims
    return torch.from_numpy(alive.nonzero()[0]).to(suppresses.device)


def nms_rotated(
    _boxes: Tensor,
    _scores: Tensor,
    order: Tensor,
    ordered: Tensor,
    _labels: Tensor,
    threshold: float,
    _: bool,
) -> Tensor:
    """mmcv's kernels take no notice of the labels either."""
    return order[_survivors(_overlap(ordered[:, :5], ordered[:, :5]) >= threshold)]


def iou3d_nms3d_forward(ordered: Tensor, keep: Tensor, count: Tensor, nms_overlap_thresh: float) -> None:
    kept = _survivors(_overlap(ordered[:, _FOOTPRINT], ordered[:, _FOOTPRINT]) > nms_overlap_thresh)
    keep[: len(kept)] = kept
    count.fill_(len(kept))


def iou3d_nms3d_normal_forward(
    ordered: Tensor, keep: Tensor, count: Tensor, nms_overlap_thresh: float
) -> None:
    iou3d_nms3d_forward(torch.cat([ordered[:, :6], 0 * ordered[:, 6:]], 1), keep, count, nms_overlap_thresh)


def diff_iou_rotated_sort_vertices_forward(vertices: Tensor, valid: Tensor, count: Tensor) -> Tensor:
    """The indices of each polygon's valid vertices, in turn about the origin, and then the first again."""
    order = torch.atan2(vertices[..., 1], vertices[..., 0]).masked_fill(~valid, torch.inf).argsort(-1)
    place = torch.arange(order.shape[-1] + 1, device=order.device)
    return order.gather(-1, torch.where(place < count[..., None], place, 0))
