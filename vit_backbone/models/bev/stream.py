"""A BEV model that runs on one drive, frame after frame."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...geometry.frame import LONGEST_GAP, Frame

if TYPE_CHECKING:
    from .model import BEVModel, Prediction


class _Memory(NamedTuple):
    grid: Tensor  # [1, dim, y, x], from that frame's images alone
    scene: str
    seconds: float | None
    world_from_ego: np.ndarray


class BEVStream:
    """Gives what `model.detect([frame], [last_frame])` gives, without encoding the last frame again.

    It forgets the last frame at a new scene, without an ego pose, and where `frame.seconds` does not rise
    or rises by more than 2.
    """

    def __init__(self, model: "BEVModel") -> None:
        self.model = model
        self._last: _Memory | None = None

    def reset(self) -> None:
        """Forget the last frame."""
        self._last = None

    @torch.no_grad()
    def __call__(self, frame: Frame) -> "Prediction":
        model, history = self.model, self._history(frame)
        features = model.camera_features([frame])
        bev, self._last = model.view_transform(*features), None
        if model.spec.temporal and frame.world_from_ego is not None:
            self._last = _Memory(bev, frame.scene, frame.seconds, frame.world_from_ego.copy())
        if history is not None:
            bev = model.view_transform(*features, history)
        return model.predictions(model.trunk(bev))[0]

    def _history(self, frame: Frame) -> Tensor | None:
        last = self._last
        if last is None or last.scene != frame.scene or frame.world_from_ego is None:
            return None
        gap = None if last.seconds is None or frame.seconds is None else frame.seconds - last.seconds
        if gap is not None and not 0 < gap <= LONGEST_GAP:
            return None
        return self.model.grid.align(last.grid, np.linalg.inv(last.world_from_ego) @ frame.world_from_ego)
