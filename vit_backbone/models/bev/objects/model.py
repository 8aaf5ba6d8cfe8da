"""Frames to 3D boxes, by way of the objects in each image."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....geometry.boxes import Boxes
from ....geometry.frame import LONGEST_GAP, Frame
from ....geometry.rig import CameraRig
from ....tensors import upload
from ...backbones.features import ImageBackbone
from ...backbones.mixed import Standardize
from ...cameras.encoder import MultiCameraEncoder
from ...cameras.tokens import CameraTokens
from ..augmentation import fit
from ..box_code import Detections
from ..model import MAX_BOXES, History, Prediction, as_boxes
from ..spec import BEVSpec
from ..targets import Targets
from .head import ObjectHead
from .motion import with_velocities
from .network import FINER

_MOST_ROLL = 30  # degrees


class _DropChannels(nn.Module):
    """Dropout of whole channels of maps [count, rows, columns, channels]."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps * F.dropout(torch.ones_like(maps[:, :1, :1]), 0.15) if self.training else maps


class ObjectModel(nn.Module):
    """The BEV model of `view="objects"`. It is called as `BEVModel` is.

    Its layers see neither a camera's pose nor its focal length, so what they learn carries to another rig.
    """

    def __init__(self, backbone: ImageBackbone, spec: BEVSpec) -> None:
        super().__init__()
        self.spec, self.grid = spec, spec.grid
        self.encoder = MultiCameraEncoder(backbone, spec.token_dim, cameras=spec.cameras)
        self.encoder.project.insert(0, nn.Sequential(Standardize(backbone.width), _DropChannels()))
        self.objects = ObjectHead(spec.token_dim, spec.dim, len(spec.classes), spec.layers)

    def forward(self, frames: Sequence[Frame], previous: History = None) -> Tensor:
        """BEV features [batch, dim, y, x]: those of each image's objects, at their centres."""
        return self.objects.on_grid(self.camera_tokens(frames), self.grid)

    def camera_tokens(self, frames: Sequence[Frame]) -> CameraTokens:
        return self.encoder.encode_frames(self._fitted(frames))

    def _fitted(self, frames: Sequence[Frame]) -> list[Frame]:
        for frame in frames:
            _warn_of_roll(frame.rig)
        return [fit(frame, self.spec.image_size) for frame in frames]

    def loss(self, frames: Sequence[Frame], previous: History = None) -> dict[str, Tensor]:
        frames = self._fitted(frames)
        tokens = self.encoder.encode_frames(frames)
        boxes = [frame.annotations[frame.annotations.points != 0] for frame in frames]
        targets = Targets.of(boxes, self.spec.classes, tokens.features.device)
        return self.objects.loss(tokens, targets, _ignored_cells(frames, tokens))

    def boxes_in(self, tokens: CameraTokens) -> Detections:
        """Boxes outside the grid score 0."""
        return self.objects.detect(tokens, self.grid, MAX_BOXES)

    @torch.no_grad()
    def detect(self, frames: Sequence[Frame], previous: History = None) -> list[Prediction]:
        """Each frame's boxes, in its ego frame and best first. A velocity that is not known is NaN."""
        found = self._boxes(frames)
        if self.spec.temporal and previous:
            pairs = enumerate(zip(frames, previous, strict=True))
            earlier = {
                index: before for index, (frame, before) in pairs if before and _follows(frame, before)
            }
            for (index, before), boxes in zip(earlier.items(), self._boxes(list(earlier.values()))):
                found[index] = _moving(found[index], frames[index], boxes, before)
        return [Prediction(boxes, None, self.grid) for boxes in found]

    def _boxes(self, frames: Sequence[Frame]) -> list[Boxes]:
        return as_boxes(self.boxes_in(self.camera_tokens(frames)), self.spec.classes) if frames else []

    def stream(self) -> "ObjectStream":
        """A callable for one drive's frames in turn, which keeps the last frame's boxes."""
        return ObjectStream(self)


class ObjectStream:
    """Gives what `model.detect([frame], [last_frame])` gives, without encoding the last frame again."""

    def __init__(self, model: ObjectModel) -> None:
        self.model = model
        self._last: tuple[Boxes, Frame] | None = None

    def reset(self) -> None:
        """Forget the last frame."""
        self._last = None

    def __call__(self, frame: Frame) -> Prediction:
        (found,) = self.model.detect([frame])
        # The caller may reuse these arrays. The images are not read again, so they need no copy.
        kept = replace(frame, world_from_ego=copy.copy(frame.world_from_ego))
        last, self._last = self._last, (copy.deepcopy(found.boxes), kept)
        if self.model.spec.temporal and last is not None and _follows(frame, last[1]):
            return found._replace(boxes=_moving(found.boxes, frame, *last))
        return found


def _warn_of_roll(rig: CameraRig) -> None:
    right, down = rig.ego_from_camera[:, 2, :2].detach().cpu().numpy().T  # how far these image axes rise
    for name, degrees in zip(rig.names, np.degrees(np.abs(np.arctan2(right, -down)))):
        if degrees > _MOST_ROLL:
            warnings.warn(
                f"The camera {name} is rolled by over {_MOST_ROLL} degrees, and a head that learned upright "
                "images finds little in it. Turn its images and its calibration upright.",
                stacklevel=2,
            )


def _follows(frame: Frame, before: Frame) -> bool:
    if frame.seconds is None or before.seconds is None:
        return False
    posed = frame.world_from_ego is not None and before.world_from_ego is not None
    return posed and frame.scene == before.scene and 0 < frame.seconds - before.seconds <= LONGEST_GAP


def _moving(boxes: Boxes, frame: Frame, old_boxes: Boxes, before: Frame) -> Boxes:
    assert frame.world_from_ego is not None and frame.seconds is not None and before.seconds is not None
    now_from_before = np.linalg.inv(frame.world_from_ego) @ before.world_from_ego
    return with_velocities(boxes, old_boxes.moved(now_from_before), frame.seconds - before.seconds)


def _ignored_cells(frames: Sequence[Frame], tokens: CameraTokens) -> Tensor:
    """[batch, cameras, cells]: those in a frame's ignored regions."""
    batch, cameras, rows, columns, _ = tokens.features.shape
    ignored = torch.zeros(batch, cameras, rows * FINER, columns * FINER, dtype=torch.bool)
    for sample, frame in enumerate(frames):
        for camera, regions in enumerate(frame.ignored_regions):
            for left, top, right, bottom in ((regions + 0.5) * FINER / tokens.stride).astype(int).clip(0):
                ignored[sample, camera, top : bottom + 1, left : right + 1] = True
    return upload(ignored.flatten(2), tokens.features.device)
