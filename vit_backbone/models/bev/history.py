"""The frame before: which samples have one, and what a model keeps of it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ...errors import InputError
from ...geometry.boxes import Boxes
from ...geometry.frame import Frame, follows, seconds_between
from .records import Prediction
from .tracking import Tracker

# Tracks need some clock, to know how far a match may lie. No velocity that is reported comes from it.
_TRACK_STEP = 0.5  # seconds


class Moment(NamedTuple):
    scene: str
    seconds: float | None
    world_from_ego: np.ndarray | None


class Step(NamedTuple):
    """From a sample's earlier frame to its present one."""

    sample: int
    previous_from_ego: np.ndarray
    seconds: float  # NaN if the frames have no times


class Memory(NamedTuple):
    """Of earlier frames, each in its own ego frame. A field is None if no part of the model reads it."""

    grids: Tensor | None  # [count, dim, y, x], from the view transform
    boxes: list[Boxes] | None


class History(NamedTuple):
    steps: list[Step]
    memory: Memory  # with an entry for each step


def steps_between(now: Sequence[Frame | Moment], before: Sequence[Frame | Moment | None]) -> list[Step]:
    """For the samples whose frames follow each other, and have ego poses."""
    if len(now) != len(before):
        raise InputError(f"previous has {len(before)} entries for {len(now)} frames. Give None for no frame.")
    return [
        Step(sample, np.linalg.inv(old.world_from_ego) @ new.world_from_ego, seconds_between(old, new))
        for sample, (new, old) in enumerate(zip(now, before))
        if old is not None and follows(new, old)
        if old.world_from_ego is not None and new.world_from_ego is not None
    ]


def split_previous(previous: Mapping[str, Tensor]) -> tuple[list[Step], dict[str, Tensor]]:
    """A batch of earlier frames as tensors, to the steps that count and the inputs of those."""
    inputs = dict(previous)
    if missing := {"images", "previous_from_ego", "seconds"} - set(inputs):
        raise InputError(
            f"previous lacks {', '.join(sorted(missing))}. Beside images and their calibration it needs "
            "previous_from_ego [batch, 4, 4], and the seconds [batch] since then, or 0 for no such frame."
        )
    motions, gaps = inputs.pop("previous_from_ego").detach().cpu().numpy(), inputs.pop("seconds").tolist()
    now = [Moment("", gap, motion) for gap, motion in zip(gaps, motions, strict=True)]
    steps = steps_between(now, [Moment("", 0, np.eye(4))] * len(now))
    return steps, {key: x[[step.sample for step in steps]] for key, x in inputs.items()}


class BEVStream:
    """Gives what `model.detect([frame], [last_frame])` gives, without encoding the last frame again.

    Its boxes also have `ids`: within a scene, an object keeps its number.
    """

    def __init__(self, predict: Callable[[Frame, History | None], tuple[Prediction, Memory]]) -> None:
        self._predict, self._tracker = predict, Tracker()
        self._last: Any = None  # a Moment and its Memory

    def reset(self) -> None:
        """Forget the last frame, and the tracks."""
        self._last = None

    def __call__(self, frame: Frame) -> Prediction:
        if not isinstance(frame, Frame):
            raise InputError(
                f"A stream takes one frame, as in stream(record.load()), not a {type(frame).__name__}."
            )
        before, memory = self._last or (None, Memory(None, None))
        steps = steps_between([frame], [before])
        prediction, memory = self._predict(frame, History(steps, memory) if steps else None)
        pose = None if frame.world_from_ego is None else frame.world_from_ego.copy()  # callers may reuse it
        now = Moment(frame.scene, frame.seconds, pose)
        prediction["boxes"], self._last = self._tracked(prediction.boxes, now, before), (now, memory)
        return prediction

    def _tracked(self, boxes: Boxes, now: Moment, before: Moment | None) -> Boxes:
        if before is None or not follows(now, before):
            self._tracker.forget()
            return self._tracker(boxes, 0, None if now.world_from_ego is None else np.eye(4))
        seconds, steps = seconds_between(before, now), steps_between([now], [before])
        motion = np.linalg.inv(steps[0].previous_from_ego) if steps else None
        return self._tracker(boxes, _TRACK_STEP if math.isnan(seconds) else seconds, motion)
