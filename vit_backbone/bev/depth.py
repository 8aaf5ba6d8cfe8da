"""A distribution over distance for each token, supervised by the boxes alone."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..fast.linear import QuickLinear
from ..geometry.boxes import ray_distances
from ..multicam.tokens import CameraTokens, flatten, token_rays

_MARGIN = 0.5  # metres added to a box's size, so that a thin one still meets some token's ray


class DepthNet(nn.Module):
    """Mixes neighbouring tokens, then predicts features and distance along the ray for each.

    A token on an object aims at the distance of the object's centre, where the heads look for it.
    Any other token aims at one extra bin, "nothing".
    """

    def __init__(self, width: int, dim: int, bins: int, farthest: float) -> None:
        super().__init__()
        self.bins, self.step = bins, farthest / bins
        self.mixers = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.GELU(), nn.Conv2d(width, width, 1))
            for _ in range(2)
        )
        self.norm = nn.LayerNorm(width)
        self.features = QuickLinear(width, dim)
        self.logits = QuickLinear(width, bins + 1)

    def distances(self, device: torch.device) -> Tensor:
        return (torch.arange(self.bins, device=device) + 0.5) * self.step

    def forward(self, tokens: CameraTokens) -> tuple[CameraTokens, list[list[Tensor]]]:
        """The features, and for each camera the log-probabilities [rows, columns, bins + 1]."""
        features, depths = [], []
        for maps in tokens.maps:
            batches = [torch.stack(maps)] if len({m.shape for m in maps}) == 1 else [m[None] for m in maps]
            mixed = [self._mix(batch) for batch in batches]
            features.append([view for x in mixed for view in self.features(x)])
            depths.append([view for x in mixed for view in self.logits(x).float().log_softmax(-1)])
        return replace(tokens, maps=features), depths

    def _mix(self, maps: Tensor) -> Tensor:
        x = maps.permute(0, 3, 1, 2)
        for mixer in self.mixers:
            x = x + mixer(x)
        return self.norm(x.permute(0, 2, 3, 1))

    def loss(self, tokens: CameraTokens, depths: list[list[Tensor]], boxes: list[np.ndarray]) -> Tensor:
        predicted = torch.cat([flatten(maps) for maps in depths])
        distance = torch.cat([self._targets(tokens, i, values) for i, values in enumerate(boxes)]).to(
            predicted
        )
        on_object = distance < self.bins * self.step
        errors = (self.distances(predicted.device) - distance[on_object, None]) / (0.6 * self.step)
        soft = F.pad((-0.5 * errors**2).softmax(-1), (0, 1))
        # A near object covers many tokens. Weighting by distance gives far ones their share.
        weight = distance[on_object] / distance[on_object].sum().clamp(min=1)
        objects = -(weight * (soft * predicted[on_object]).sum(-1)).sum()
        return objects - 3 * (predicted[:, -1] * ~on_object).mean()

    def _targets(self, tokens: CameraTokens, sample: int, values: np.ndarray) -> Tensor:
        maps, rig = tokens.calibrated()[sample]
        grown = values[:, :7] + np.array([0, 0, 0, _MARGIN, _MARGIN, _MARGIN, 0])
        targets = []
        for camera, view in enumerate(maps):
            origin, rays = (x.cpu().numpy() for x in token_rays(rig, camera, view, tokens.stride))
            rays = rays.reshape(-1, 3)
            ahead = grown[(grown[:, :3] - origin) @ rays.mean(0) > -grown[:, 3]]
            distance = np.full(len(rays), np.inf)
            if len(ahead):
                entry = ray_distances(origin, rays, ahead)
                to_centre = np.linalg.norm(ahead[entry.argmin(1), :2] - origin[:2], axis=1)
                along = to_centre / np.linalg.norm(rays[:, :2], axis=1).clip(1e-3)
                distance = np.where(np.isfinite(entry.min(1)), along, np.inf)
            targets.append(torch.from_numpy(distance))
        return torch.cat(targets)
