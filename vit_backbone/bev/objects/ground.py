"""Distances corrected by the road that a frame's objects stand on.

The plane z = 0 alone is a poor guide, because roads slope and cars pitch. So the road is fitted to the
objects, and each box then slides along its line of sight towards that road, as far as its doubt allows.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...tensors import upload

_PRIOR = (0.02, 0.02, 0.1)  # the usual size of the road's slopes along x and y, and of its height in metres
_ROUGHNESS = 0.05  # metres between the road and a box's bottom, at the right distance
_SURE = 0.5  # the score from which a box counts fully
_OFF_ROAD = 5.0  # deviations; a box this far from the road, such as a traffic light's, barely counts or moves
_FITS = 3


def stand_on_road(boxes: Tensor, scores: Tensor, origins: Tensor, doubts: Tensor) -> Tensor:
    """Boxes [batch, K, 7+] were seen from `origins`. `doubts` are distances' deviations, as shares."""
    bottom = boxes[..., 2] - boxes[..., 5] / 2
    lever = bottom - origins[..., 2]  # how far the bottom rises when the distance doubles
    variance = (lever * doubts) ** 2 + _ROUGHNESS**2
    places = F.pad(boxes[..., :2], (0, 1), value=1.0) * upload(_PRIOR, boxes.device)
    above, unknown = bottom, (places**2).sum(-1)  # the variance of the road's height under each box
    for _ in range(_FITS):
        weights = (scores / _SURE).clamp(max=1) ** 2 * _on_road(above, variance + unknown) / variance
        weighted = (weights[..., None] * places)[..., None]
        # Sums, not matrix products, which autocast would round.
        covariance = _inverse(torch.eye(3, device=boxes.device) + (weighted * places[..., None, :]).sum(1))
        gains = (covariance[:, None] * places[..., None, :]).sum(-1)
        above = bottom - (gains * (weighted[..., 0] * bottom[..., None]).sum(1, keepdim=True)).sum(-1)
        unknown = (gains * places).sum(-1)
    change = -above * lever * doubts**2 / variance * _on_road(above, variance + unknown)
    moves = (boxes[..., :3] - origins) * (change.clamp(-0.3, 0.3).exp() - 1)[..., None]
    return boxes + F.pad(moves, (0, boxes.shape[-1] - 3))


def _on_road(above: Tensor, variance: Tensor) -> Tensor:
    return torch.exp(-2 * above**2 / (_OFF_ROAD**2 * variance))


def _inverse(matrices: Tensor) -> Tensor:
    """Of symmetric [batch, 3, 3], by cofactors, since ONNX has no inverse."""
    second, third = matrices.roll(-1, 1), matrices.roll(-2, 1)
    cofactors = second.roll(-1, 2) * third.roll(-2, 2) - second.roll(-2, 2) * third.roll(-1, 2)
    return cofactors / (matrices[:, :1] * cofactors[:, :1]).sum(-1, keepdim=True)
