"""Frames to 3D boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..geometry.boxes import Boxes
from ..geometry.frame import Frame
from ..multicam.backbones import ImageBackbone
from ..multicam.encoder import MultiCameraEncoder
from ..multicam.tokens import CameraTokens
from .augmentation import fit
from .box_code import Targets
from .centre_head import CentreHead
from .cross_attention import BEVCrossAttention
from .depth import DepthNet
from .grid import BEVGrid
from .lift_splat import lift_splat
from .query_head import QueryHead
from .segmentation_head import SegmentationHead
from .spec import BEVSpec

MAX_BOXES = 300
_MIN_SCORE = 0.01
History = Sequence[Frame | None] | None


class Prediction(NamedTuple):
    boxes: Boxes  # in the ego frame, best first
    vehicles: np.ndarray | None  # [y, x] probabilities, with a segmentation head
    grid: BEVGrid


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    """Group norm, because batch norm would make a result depend on its batch mates."""
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(8, outputs), nn.ReLU())


class _Trunk(nn.Module):
    """A two-level U-Net over the grid."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.fine = _convolution(dim, dim)
        self.coarse = nn.Sequential(_convolution(dim, dim, 2), _convolution(dim, dim), _convolution(dim, dim))

    def forward(self, bev: Tensor) -> Tensor:
        fine = self.fine(bev.contiguous(memory_format=torch.channels_last))
        return fine + F.interpolate(self.coarse(fine), scale_factor=2.0)[..., : bev.shape[2], : bev.shape[3]]


class BEVModel(nn.Module):
    """Takes frames of any rig and size, and fits them to `spec.image_size` itself.

    `previous` gives each sample's frame before. It is used only if it is of the same scene and both
    have an ego pose, and the model keeps no state, so nothing can leak between scenes or samples.
    """

    def __init__(self, backbone: ImageBackbone, spec: BEVSpec) -> None:
        super().__init__()
        self.spec, self.grid = spec, spec.grid
        self.encoder = MultiCameraEncoder(backbone, spec.token_dim, cameras=spec.cameras, rays=True)
        self.depth = DepthNet(spec.token_dim, spec.dim, spec.depth_bins, 1.25 * spec.reach)
        self.attention = None
        if spec.view == "cross_attention":
            self.attention = BEVCrossAttention(
                spec.dim,
                self.grid,
                layers=spec.layers,
                heads=spec.heads,
                points=spec.points,
                temporal=spec.temporal,
            )
        self.trunk = _Trunk(spec.dim)
        shape = (spec.dim, len(spec.classes), self.grid)
        self.head = CentreHead(*shape) if spec.head == "centre" else QueryHead(*shape, spec.queries)
        self.segmentation = SegmentationHead(spec.dim, self.grid) if spec.segmentation else None

    def forward(self, frames: Sequence[Frame], previous: History = None) -> Tensor:
        """The BEV features [batch, dim, y, x] that the heads read."""
        return self.trunk(self._view(frames, previous)[0])

    def loss(self, frames: Sequence[Frame], previous: History = None) -> dict[str, Tensor]:
        bev, tokens, depths = self._view(frames, previous)
        bev = self.trunk(bev)
        known = [frame.annotations for frame in frames]
        known = [own[np.isin(own.labels, self.spec.classes) & (own.points != 0)] for own in known]
        losses = self.head.loss(bev, [self._targets(boxes, bev.device) for boxes in known])
        losses["loss_depth"] = self.depth.loss(tokens, depths, [boxes.values for boxes in known])
        if self.segmentation is not None:
            losses["loss_vehicles"] = self.segmentation.loss(bev, [frame.annotations for frame in frames])
        return losses

    @torch.no_grad()
    def detect(self, frames: Sequence[Frame], previous: History = None) -> list[Prediction]:
        bev = self(frames, previous)
        masks = None if self.segmentation is None else self.segmentation(bev).sigmoid().cpu().numpy()
        results = []
        for index, found in enumerate(self.head.detect(bev, MAX_BOXES)):
            values, labels, scores = (column[found.scores > _MIN_SCORE].cpu().numpy() for column in found)
            boxes = Boxes.of(values, np.array(self.spec.classes)[labels], scores)
            results.append(Prediction(boxes, None if masks is None else masks[index], self.grid))
        return results

    def see(self, frames: Sequence[Frame]) -> tuple[CameraTokens, list[list[Tensor]]]:
        """Each camera's features, and its log-probabilities over distance."""
        return self.depth(self.encoder.encode_frames([fit(frame, self.spec.image_size) for frame in frames]))

    def view(
        self, tokens: CameraTokens, log_depths: list[list[Tensor]], history: list[Tensor | None] | None = None
    ) -> Tensor:
        """The view transform."""
        depths = [[view[..., :-1].exp() for view in sample] for sample in log_depths]
        if self.attention is None:
            return lift_splat(tokens, depths, self.depth.distances(depths[0][0].device), self.grid)
        return self.attention(tokens, history, depths if self.spec.depth_guided else None, self.depth.step)

    def _view(
        self, frames: Sequence[Frame], previous: History
    ) -> tuple[Tensor, CameraTokens, list[list[Tensor]]]:
        history = [self._history(*pair) for pair in zip(frames, previous, strict=True)] if previous else None
        tokens, log_depths = self.see(frames)
        return self.view(tokens, log_depths, history), tokens, log_depths

    def _history(self, frame: Frame, before: Frame | None) -> Tensor | None:
        if not self.spec.temporal or before is None or before.scene != frame.scene:
            return None
        if frame.world_from_ego is None or before.world_from_ego is None:
            return None
        # Autocast would cache these no-gradient weight casts, and the main pass would then not learn.
        with torch.no_grad():
            old = self._view([before], None)[0][0]
        torch.clear_autocast_cache()
        return self.grid.align(old, np.linalg.inv(before.world_from_ego) @ frame.world_from_ego)

    def _targets(self, boxes: Boxes, device: torch.device) -> Targets:
        values = torch.tensor(boxes.values, dtype=torch.float32, device=device)
        labels = [self.spec.classes.index(label) for label in boxes.labels]
        _, inside = self.grid.index(values)
        return Targets(values[inside], torch.tensor(labels, dtype=torch.long, device=device)[inside])
