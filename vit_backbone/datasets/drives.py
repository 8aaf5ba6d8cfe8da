"""What the car did around a frame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..geometry.frame import LONGEST_GAP
from ..geometry.poses import interpolate
from ..models.fusion.waypoints import STEP_SECONDS, STEPS
from .frames.record import FrameRecord

TURN = 2.0  # metres to a side at the last waypoint, as in UniAD and VAD
_STRAIGHT = 0.05  # rad/s
_JITTER = 0.15  # seconds by which a frame may miss the 2 Hz beat
_TIMES = STEP_SECONDS * np.arange(-1, STEPS + 1)  # of the poses that a drive needs, from its frame's time
_KEPT = 1024  # records: 3.5 seconds at the quickest rate
_ROUNDING = 1e-3  # seconds
_LATE = 1.3  # times a slow log's usual step; a longer one means that frames are missing


@dataclass(frozen=True)
class Drive:
    """All in the frame's own ego frame."""

    command: str  # derived from the last waypoint, so it leaks part of the answer
    state: np.ndarray  # velocity x and y, and yaw rate, over the last half second
    waypoints: np.ndarray  # [6, 2]
    obstacles: list[np.ndarray]  # boxes [K, 9] at each waypoint's time

    @property
    def at_junction(self) -> bool:
        """The car is going straight, and is about to turn."""
        return self.command != "straight" and abs(self.state[2]) < _STRAIGHT


def command_of(waypoints: np.ndarray) -> str:
    side = waypoints[-1, 1]
    return "left" if side >= TURN else "right" if side <= -TURN else "straight"


def ego_state(now: np.ndarray | None, before: np.ndarray | None, seconds: float) -> np.ndarray | None:
    """From two `world_from_ego` poses, `seconds` apart."""
    if now is None or before is None:
        return None
    old = np.linalg.inv(now) @ before
    return -np.array([*old[:2, 3], np.arctan2(old[1, 0], old[0, 0])]) / seconds


def _seconds(record: FrameRecord) -> float:
    if record.seconds is None:
        raise InputError(f"The frame {record.token} has no time, which planning needs. Give it `seconds`.")
    return record.seconds


class _Moment(NamedTuple):
    frame: int
    seconds: float


def _stretches(frames: Sequence[FrameRecord]) -> Iterator[list[_Moment]]:
    """The runs of frames of one scene that have poses, cut wherever frames are missing."""
    scenes: list[list[_Moment]] = []
    last = None
    for index, record in enumerate(frames):
        if record.world_from_ego is not None:
            if last != (index - 1, record.scene):
                scenes.append([])
            scenes[-1].append(_Moment(index, _seconds(record)))
            last = (index, record.scene)
    for moments in scenes:
        steps = np.diff([moment.seconds for moment in moments])
        usual = np.quantile(steps, 0.5, method="lower") if len(steps) else 0
        longest = np.clip(_LATE * usual, STEP_SECONDS + _JITTER, LONGEST_GAP + _ROUNDING)
        cuts = [0, *(np.flatnonzero((steps <= 0) | (steps > longest)) + 1), len(moments)]
        yield from (moments[start:end] for start, end in zip(cuts, cuts[1:]))


def _on_the_beat(seconds: Sequence[float]) -> bool:
    """Whether these are eight frames at 2 Hz, which are used as they are, as in UniAD and VAD."""
    return len(seconds) == len(_TIMES) and bool((np.abs(np.diff(seconds) - STEP_SECONDS) < _JITTER).all())


def plannable(frames: Sequence[FrameRecord]) -> list[int]:
    """The frames whose scene gives ego poses for the half second before and the three seconds after."""
    found = []
    for moments in _stretches(frames):
        times = [moment.seconds for moment in moments]
        for at, (index, now) in enumerate(moments):
            covered = times[0] - _ROUNDING <= now + _TIMES[0] and now + _TIMES[-1] <= times[-1] + _ROUNDING
            if covered or (at > 0 and _on_the_beat(times[at - 1 : at + STEPS + 1])):
                found.append(index)
    return found


def read_drive(frames: Sequence[FrameRecord], index: int) -> Drive:
    """`index` is one that `plannable` gives. Poses are resampled unless the frames come at 2 Hz."""
    records, now = frames[index - 1 : index + STEPS + 1], frames[index]
    in_scene = all(record.scene == now.scene and record.world_from_ego is not None for record in records)
    if in_scene and _on_the_beat([_seconds(record) for record in records]):
        times = np.array([_seconds(record) for record in records])
        poses = np.array([record.world_from_ego for record in records])
    else:
        times, records = _seconds(now) + _TIMES, _covering(frames, index)
        known = np.array([_seconds(record) for record in records])
        poses = interpolate(known, np.array([record.world_from_ego for record in records]), times)
        records = [records[np.abs(known - time).argmin()] for time in times]
    state = ego_state(poses[1], poses[0], times[1] - times[0])
    assert state is not None
    ego_from_world = np.linalg.inv(poses[1])
    waypoints = (ego_from_world @ poses[2:])[:, :2, 3]
    obstacles = [_obstacles(record, time, ego_from_world) for record, time in zip(records[2:], times[2:])]
    return Drive(command_of(waypoints), state, waypoints, obstacles)


class RecentFrames(Sequence[FrameRecord]):
    """Keeps the records last read. At 30 Hz, each is part of a hundred drives in a row."""

    def __init__(self, frames: Sequence[FrameRecord]) -> None:
        self._frames, self._kept = frames, dict[int, FrameRecord]()

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        if index not in self._kept:
            self._kept[index] = self._frames[index]
            if len(self._kept) > _KEPT:
                del self._kept[next(iter(self._kept))]
        return self._kept[index]


def _covering(frames: Sequence[FrameRecord], index: int) -> list[FrameRecord]:
    """The frames from half a second before this one to three seconds after it."""
    earlier, later = [frames[index]], [frames[index]]
    start, end = _seconds(later[0]) + _TIMES[[0, -1]]
    while _seconds(earlier[-1]) - _ROUNDING > start:
        earlier.append(frames[index - len(earlier)])
    while _seconds(later[-1]) + _ROUNDING < end:
        later.append(frames[index + len(later)])
    return earlier[:0:-1] + later


def _obstacles(record: FrameRecord, seconds: float, ego_from_world: np.ndarray) -> np.ndarray:
    """A frame's boxes, carried on to a nearby time by their velocities."""
    values = record.annotations.moved(ego_from_world @ record.world_from_ego).values
    values[:, :2] += np.nan_to_num(values[:, 7:]) * (seconds - _seconds(record))
    return values
