"""Times and ego poses that no vehicle could have. They would give wrong history and velocities."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...geometry.frame import follows, seconds_between
from ...geometry.plausibility import FASTEST
from .clocks import SHORTEST_GAP
from .trust import Trust

_BACKWARDS = -2  # metres a second, or a frame if there are no times; quicker than parking
_DRIVEN = 1  # metres; less may be the noise of a standing vehicle's poses


class Moment(NamedTuple):
    place: str  # for messages
    scene: str
    seconds: float | None
    world_from_ego: np.ndarray | None


class _Step(NamedTuple):
    place: str
    seconds: float  # NaN if unknown
    move: np.ndarray  # in the earlier ego frame; NaN if unknown


def check_motion(moments: Sequence[Moment], trust: Trust) -> None:
    pairs = itertools.pairwise(moments)
    steps = [_step(before, now) for before, now in pairs if follows(now, before)]
    trust.refuse("trust_times", _time_faults(steps))
    trust.refuse("trust_calibration", _heading_faults([s for s in steps if np.isfinite(s.move).all()]))


def _step(before: Moment, now: Moment) -> _Step:
    move = np.full(3, np.nan)
    if before.world_from_ego is not None and now.world_from_ego is not None:
        move = (now.world_from_ego - before.world_from_ego)[:3, 3] @ before.world_from_ego[:3, :3]
    return _Step(now.place, seconds_between(before, now), move)


def _time_faults(steps: list[_Step]) -> Iterator[str]:
    short = [step for step in steps if step.seconds < SHORTEST_GAP]
    if len(short) > len(steps) / 2:
        yield (
            f"{short[0].place}: it comes only {short[0].seconds:.3g} seconds after the frame before, as most "
            "frames do. Check the unit of the times."
        )
    for place, seconds, move in steps:
        if (metres := np.linalg.norm(move)) > FASTEST * seconds:
            yield (
                f"{place}: world_from_ego moves {metres:,.0f} m in {seconds:.3g} seconds. Give metres and "
                "seconds, and start a new scene where the pose jumps."
            )


def _heading_faults(steps: list[_Step]) -> Iterator[str]:
    if not steps:
        return
    forward, sideways = np.abs(sum(step.move for step in steps))[:2]
    if sideways > max(2 * forward, _DRIVEN):
        yield (
            f"{steps[0].place}: by world_from_ego the vehicle moves along its y axis. Give poses, cameras "
            "and boxes in an ego frame with x forward, y left and z up."
        )
    backwards = [s for s in steps if s.move[0] < _BACKWARDS * np.nan_to_num(s.seconds, nan=1)]
    if len(backwards) > len(steps) / 2:
        yield (
            f"{backwards[0].place}: by world_from_ego the vehicle drives backwards, here and in most frames. "
            "Check that the pose is not ego_from_world, and that the ego frame's x axis points forward."
        )
