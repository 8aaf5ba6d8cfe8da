"""PointNet++'s ops on batches of point clouds. The keyword arguments are sizes that only a kernel needs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .gradients import add_gradients

__all__ = [
    "ball_query_forward",
    "gather_points_backward",
    "gather_points_forward",
    "group_points_backward",
    "group_points_forward",
    "three_interpolate_backward",
    "three_interpolate_forward",
    "three_nn_forward",
]


def _distances(a: Tensor, b: Tensor) -> Tensor:
    """Through a matrix product, a point would not be at distance 0 from itself."""
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def ball_query_forward(
    centres: Tensor, points: Tensor, indices: Tensor, min_radius: float, max_radius: float, **_: int
) -> None:
    """The first points in each ball. The first of them fills the places left, and point 0 an empty ball."""
    count, wanted = points.shape[1], indices.shape[-1]
    for cloud in range(len(points)):
        distance = _distances(centres[cloud], points[cloud])
        inside = (distance == 0) | (distance >= min_radius) & (distance < max_radius)
        numbers = torch.where(inside, torch.arange(count, dtype=torch.int32, device=points.device), count)
        first = F.pad(numbers, (0, wanted), value=count).topk(wanted, largest=False).values
        indices[cloud] = torch.where(first < count, first, first[:, :1] % count)


def _gather(features: Tensor, indices: Tensor) -> Tensor:
    """[batch, channels, points] at [batch, ...] gives [batch, channels, ...]."""
    flat = indices.flatten(1).long()[:, None].expand(-1, features.shape[1], -1)
    return features.gather(2, flat).unflatten(2, indices.shape[1:])


def gather_points_forward(features: Tensor, indices: Tensor, output: Tensor, **_: int) -> None:
    output.copy_(_gather(features, indices))


def gather_points_backward(grad_output: Tensor, indices: Tensor, grad_features: Tensor, **_: int) -> None:
    add_gradients(lambda x: _gather(x, indices), [grad_features], grad_output, [grad_features])


group_points_forward, group_points_backward = gather_points_forward, gather_points_backward


def three_nn_forward(targets: Tensor, sources: Tensor, squares: Tensor, indices: Tensor, **_: int) -> None:
    nearest = _distances(targets, sources).topk(3, largest=False)
    squares.copy_(nearest.values.square())
    indices.copy_(nearest.indices)


def three_interpolate_forward(
    features: Tensor, indices: Tensor, weights: Tensor, output: Tensor, **_: int
) -> None:
    output.copy_((_gather(features, indices) * weights[:, None]).sum(-1))


def three_interpolate_backward(
    grad_output: Tensor, indices: Tensor, weights: Tensor, grad_features: Tensor, **_: int
) -> None:
    gather_points_backward(grad_output[..., None] * weights[:, None], indices, grad_features)
