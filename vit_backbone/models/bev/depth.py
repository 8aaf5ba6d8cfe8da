"""A distribution over distance for each token, supervised by the boxes alone."""

from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor, nn

from ...errors import InputError
from ...vit.speed.linear import QuickLinear
from ..cameras.tokens import CameraTokens
from .grid import BEVGrid
from .records import Targets, in_box_axes

DEPTH_BINS = 80
_PAST_THE_EDGE = 1.25  # times the grid's farthest edge, which reaches most of the way into its corners
_MARGIN = 0.5  # metres added to a box's size, so that a thin one still meets some token's ray


class DepthNet(nn.Module):
    """Mixes neighbouring tokens, then predicts features and distance along the ray for each.

    A token on an object aims at the distance of the object's centre, where the heads look for it.
    Any other token aims at one extra bin, "nothing".
    """

    def __init__(self, width: int, dim: int, bins: int, grid: BEVGrid) -> None:
        super().__init__()
        self.bins, self.step = bins, _PAST_THE_EDGE * grid.farthest / bins
        self.mixers = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.GELU(), nn.Conv2d(width, width, 1))
            for _ in range(2)
        )
        self.norm = nn.LayerNorm(width)
        self.features = QuickLinear(width, dim)
        self.logits = QuickLinear(width, bins + 1)

    def distances(self, device: torch.device) -> Tensor:
        return (torch.arange(self.bins, device=device) + 0.5) * self.step

    def forward(self, tokens: CameraTokens) -> tuple[CameraTokens, Tensor]:
        """New features, and log-probabilities [batch, cameras, rows, columns, bins + 1]."""
        x = tokens.features
        if x.shape[-1] != (width := self.features.in_features):
            raise InputError(f"The tokens have width {x.shape[-1]}, and the view transform reads {width}.")
        for mixer in self.mixers:  # padding is zeroed, which is what a convolution sees past an edge
            x = tokens.without_padding(
                x + mixer(x.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).view_as(x)
            )
        x = self.norm(x)
        return replace(tokens, features=tokens.without_padding(self.features(x))), self.logits(
            x
        ).float().log_softmax(-1)

    def loss(self, tokens: CameraTokens, log_depths: Tensor, targets: Targets) -> Tensor:
        distance = object_distances(tokens, targets)
        on_object = (distance < self.bins * self.step) & tokens.real
        distance = distance.where(on_object, 0)
        errors = (self.distances(distance.device) - distance[..., None]) / (0.6 * self.step)
        soft = (-0.5 * errors**2).clamp(min=-40).softmax(-1)
        # A near object covers many tokens. Weighting by distance gives far ones their share.
        objects = (distance * (soft * log_depths[..., :-1]).sum(-1)).sum() / distance.sum().clamp(min=1)
        empty = tokens.real & ~on_object & ~targets.ignored_tokens(on_object.shape[2:], tokens.stride)
        nothing = (log_depths[..., -1] * empty).sum() / sum(tokens.lengths)
        return -objects - 3 * nothing


@torch.no_grad()
def object_distances(tokens: CameraTokens, targets: Targets) -> Tensor:
    """[batch, cameras, rows, columns]: the distance along each token's ray to the centre of its box.

    That is the first box that the ray hits. The distance is infinite where there is none.
    """
    rays, origins = tokens.rays().flatten(2, 3)[..., None, :], tokens.calibration.origins[:, :, None, None]
    entries, to_centres = [], []
    for boxes, real in targets.chunks():
        boxes = boxes[:, None, None]  # the axes are the batch, the cameras, the rays and the boxes
        entry, first = (
            _entry_distances(origins, rays, boxes).where(real[:, None, None], torch.inf).min(-1, True)
        )
        entries.append(entry)
        to_centres.append((boxes[..., :2] - origins[..., :2])[:, :, 0].norm(dim=-1).gather(2, first[..., 0]))
    entry, first = torch.cat(entries, -1).min(-1, keepdim=True)
    along = torch.stack(to_centres, -1).gather(-1, first) / rays[..., :2].norm(dim=-1).clamp(min=1e-3)
    return along.where(entry.isfinite(), torch.inf).view(tokens.features.shape[:4])


def _entry_distances(origins: Tensor, rays: Tensor, boxes: Tensor) -> Tensor:
    """How far each ray goes before it enters each box, or infinity."""
    offsets = origins - boxes[..., :3]
    starts, steps = (*in_box_axes(offsets, boxes), offsets[..., 2]), (*in_box_axes(rays, boxes), rays[..., 2])
    enters, leaves = [], []
    for start, step, size in zip(starts, steps, boxes[..., 3:6].unbind(-1)):
        slowness = 1 / step.where(step.abs() > 1e-9, 1e-9)
        middle, half = -start * slowness, (size + _MARGIN) / 2 * slowness.abs()
        enters.append(middle - half)
        leaves.append(middle + half)
    enter, leave = reduce(torch.maximum, enters), reduce(torch.minimum, leaves)
    return enter.where((enter <= leave) & (enter > 0), torch.inf)
