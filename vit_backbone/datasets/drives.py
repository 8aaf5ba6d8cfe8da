"""What the car did around a frame, and how a planned path compares with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..geometry.boxes import FOOTPRINT, corners
from ..geometry.frame import LONGEST_GAP
from ..geometry.poses import interpolate
from ..models.fusion.navigation import COMMANDS
from ..models.fusion.planner import STEP_SECONDS, STEPS
from .frames.record import FrameRecord

TURN = 2.0  # metres to a side at the last waypoint, as in UniAD and VAD
_EGO_SIZE = (4.084, 1.85, 1.5)
_AXLE_TO_CENTRE = 1.3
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
            scenes[-1].append(_Moment(index, record.seconds))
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
    if in_scene and _on_the_beat([record.seconds for record in records]):
        times = np.array([record.seconds for record in records])
        poses = np.array([record.world_from_ego for record in records])
    else:
        times, records = now.seconds + _TIMES, _covering(frames, index)
        known = np.array([record.seconds for record in records])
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
    start, end = later[0].seconds + _TIMES[[0, -1]]
    while earlier[-1].seconds - _ROUNDING > start:
        earlier.append(frames[index - len(earlier)])
    while later[-1].seconds + _ROUNDING < end:
        later.append(frames[index + len(later)])
    return earlier[:0:-1] + later


def _obstacles(record: FrameRecord, seconds: float, ego_from_world: np.ndarray) -> np.ndarray:
    """A frame's boxes, carried on to a nearby time by their velocities."""
    values = record.annotations.moved(ego_from_world @ record.world_from_ego).values
    values[:, :2] += np.nan_to_num(values[:, 7:]) * (seconds - record.seconds)
    return values


def constant_velocity(drive: Drive) -> dict[str, np.ndarray]:
    """The plan of a car that keeps its velocity, whatever it is told."""
    return dict.fromkeys(COMMANDS, _TIMES[2:, None] * drive.state[:2])


def _overlaps(box: np.ndarray, others: np.ndarray) -> bool:
    """Whether a footprint meets any other: no edge direction of the two separates them."""
    ours, theirs = (corners(values)[:, FOOTPRINT, :2] for values in (box[None], others))
    angles = np.stack(
        np.broadcast_arrays(box[6], box[6] + np.pi / 2, others[:, 6], others[:, 6] + np.pi / 2), 1
    )
    axes = np.stack([np.cos(angles), np.sin(angles)], 1)
    a, b = ours @ axes, theirs @ axes
    return bool(((a.max(1) > b.min(1)) & (b.max(1) > a.min(1))).all(1).any())


def collisions(waypoints: np.ndarray, obstacles: list[np.ndarray]) -> np.ndarray:
    """[6]: whether the car, heading along its path, overlaps an obstacle at each waypoint."""
    hits, yaw = [], 0.0
    for point, step, others in zip(waypoints, np.diff(waypoints, axis=0, prepend=0), obstacles):
        yaw = np.arctan2(step[1], step[0]) if np.hypot(*step) > 0.5 else yaw  # standing has no heading
        centre = point + _AXLE_TO_CENTRE * np.array([np.cos(yaw), np.sin(yaw)])
        hits.append(_overlaps(np.array([*centre, 0, *_EGO_SIZE, yaw]), others))
    return np.array(hits)


def score_plans(drives: Sequence[Drive], plans: Sequence[dict[str, np.ndarray]]) -> dict[str, float]:
    """`plans` holds each frame's waypoints under every command. See docs/reference/planning.md."""
    paths = [plan[drive.command] for drive, plan in zip(drives, plans, strict=True)]
    errors = np.array([np.linalg.norm(path - drive.waypoints, axis=1) for drive, path in zip(drives, paths)])
    hits = np.array(
        [collisions(p, d.obstacles) & ~collisions(d.waypoints, d.obstacles) for d, p in zip(drives, paths)]
    )
    scores = {"frames": float(len(drives))}
    for seconds in (1, 2, 3):
        steps = round(seconds / STEP_SECONDS)
        for name, values in (("L2", errors), ("collision", hits)):
            scores[f"{name}_at_{seconds}s"] = float(values[:, steps - 1].mean())
            scores[f"{name}_up_to_{seconds}s"] = float(values[:, :steps].mean())
    if junctions := [index for index, drive in enumerate(drives) if drive.at_junction]:
        obeys = [all(command_of(path) == name for name, path in plans[i].items()) for i in junctions]
        scores["junction_frames"] = float(len(junctions))
        scores["junction_L2_up_to_3s"] = float(errors[junctions].mean())
        scores["junction_obeys"] = float(np.mean(obeys))
    return scores
