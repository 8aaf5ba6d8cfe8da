"""Frames to 3D boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import InputError
from ...geometry.boxes import Boxes
from ...geometry.frame import Frame
from ...geometry.visibility import in_view
from ...tensors import upload
from ..backbones.features import ImageBackbone
from ..cameras.encoder import MultiCameraEncoder
from ..cameras.tokens import CameraTokens
from .augmentation import fit
from .box_code import Detections
from .centre_head import CentreHead
from .cross_attention import BEVCrossAttention
from .depth import DepthNet
from .grid import BEVGrid
from .lift_splat import lift_splat
from .query_head import QueryHead
from .segmentation_head import VEHICLES, SegmentationHead
from .spec import BEVSpec
from .stream import BEVStream
from .targets import Targets

MAX_BOXES = 300
_MIN_SCORE = 0.01
History = Sequence[Frame | None] | None


class Prediction(NamedTuple):
    boxes: Boxes  # in the ego frame, best first
    vehicles: np.ndarray | None  # [y, x] probabilities, with a segmentation head
    grid: BEVGrid


def as_boxes(found: Detections, classes: Sequence[str]) -> list[Boxes]:
    """For each sample, without those that score next to nothing."""
    results = []
    for values, labels, scores in zip(*(field.cpu().numpy() for field in found)):
        kept = scores > _MIN_SCORE
        results.append(Boxes.of(values[kept], np.array(classes)[labels[kept]], scores[kept]))
    return results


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
        if spec.view == "objects":
            raise InputError("view='objects' is another class. Build it with bev.choice.build_bev.")
        self.spec, self.grid = spec, spec.grid
        self.encoder = MultiCameraEncoder(backbone, spec.token_dim, cameras=spec.cameras, rays=True)
        self.depth = DepthNet(spec.token_dim, spec.dim, spec.depth_bins, 1.25 * self.grid.farthest)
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
        history = self._history(frames, previous)
        return self.trunk(self.view_transform(*self.camera_features(frames), history))

    def loss(self, frames: Sequence[Frame], previous: History = None) -> dict[str, Tensor]:
        history = self._history(frames, previous)
        tokens, log_depths = self.camera_features(frames)
        bev = self.trunk(self.view_transform(tokens, log_depths, history))
        seen = [frame.annotations[frame.annotations.points != 0] for frame in frames]
        seen = [boxes[in_view(rig, boxes.values)] for boxes, rig in zip(seen, tokens.rigs or ())]
        targets = Targets.of(seen, self.spec.classes, bev.device)
        losses = self.head.loss(bev, targets) | {"loss_depth": self.depth.loss(tokens, log_depths, targets)}
        if self.segmentation is not None:
            losses["loss_vehicles"] = self.segmentation.loss(bev, Targets.of(seen, VEHICLES, bev.device))
        return losses

    @torch.no_grad()
    def detect(self, frames: Sequence[Frame], previous: History = None) -> list[Prediction]:
        """Each frame's boxes, in its ego frame and best first."""
        return self.predictions(self(frames, previous))

    def stream(self) -> BEVStream:
        """A callable for one drive's frames in turn, which keeps the temporal state."""
        return BEVStream(self)

    def predictions(self, bev: Tensor) -> list[Prediction]:
        """What the heads find in BEV features [batch, dim, y, x]."""
        masks = None if self.segmentation is None else self.segmentation(bev).sigmoid().cpu().numpy()
        return [
            Prediction(boxes, None if masks is None else masks[index], self.grid)
            for index, boxes in enumerate(as_boxes(self.head.detect(bev, MAX_BOXES), self.spec.classes))
        ]

    def camera_features(self, frames: Sequence[Frame]) -> tuple[CameraTokens, Tensor]:
        """Each token's features, and its log-probabilities over distance."""
        return self.depth(self.encoder.encode_frames([fit(frame, self.spec.image_size) for frame in frames]))

    def view_transform(
        self, tokens: CameraTokens, log_depths: Tensor, history: Tensor | None = None
    ) -> Tensor:
        """From the cameras to the grid [batch, dim, y, x]."""
        depths = log_depths[..., :-1].exp()
        if self.attention is None:
            return lift_splat(tokens, depths, self.depth.distances(depths.device), self.grid)
        return self.attention(tokens, history, depths if self.spec.depth_guided else None, self.depth.step)

    def _history(self, frames: Sequence[Frame], previous: History) -> Tensor | None:
        """Each sample's previous grid in its present ego frame, or zeros."""
        if not self.spec.temporal or not previous:
            return None
        samples, earlier, motions = [], [], []
        for index, (frame, before) in enumerate(zip(frames, previous, strict=True)):
            if before is None or before.scene != frame.scene:
                continue
            if frame.world_from_ego is not None and before.world_from_ego is not None:
                samples.append(index)
                earlier.append(before)
                motions.append(np.linalg.inv(before.world_from_ego) @ frame.world_from_ego)
        if not samples:
            return None
        with torch.no_grad():
            old = self.grid.align(self.view_transform(*self.camera_features(earlier)), np.stack(motions))
        torch.clear_autocast_cache()  # or the main pass would reuse casts that have no gradient
        return old.new_zeros(len(frames), *old.shape[1:]).index_copy(0, upload(samples, old.device), old)
