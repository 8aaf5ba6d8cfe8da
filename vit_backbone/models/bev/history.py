"""The frame before: which samples have one, and what a model keeps of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ...errors import InputError
from ...geometry.boxes import Boxes
from ...geometry.frame import Frame, follows, seconds_between
from .records import Prediction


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
    """Gives what `model.detect([frame], [last_frame])` gives, without encoding the last frame again."""

    def __init__(self, predict: Callable[[Frame, History | None], tuple[Prediction, Memory]]) -> None:
        self._predict = predict
        self._last: Any = None  # a Moment and its Memory

    def reset(self) -> None:
        """Forget the last frame."""
        self._last = None

    def __call__(self, frame: Frame) -> Prediction:
        steps = steps_between([frame], [self._last and self._last[0]])
        prediction, memory = self._predict(frame, History(steps, self._last[1]) if steps else None)
        pose = (
            None if frame.world_from_ego is None else frame.world_from_ego.copy()
        )  # the caller may reuse it
        self._last = Moment(frame.scene, frame.seconds, pose), memory
        return prediction
