"""What the car did around a frame, and how a planned path compares with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..fusion.planner import STEP_SECONDS, STEPS
from ..geometry.boxes import FOOTPRINT, corners
from .frames.record import FrameRecord

TURN = 2.0  # metres to a side at the last waypoint, as in UniAD and VAD
_EGO_SIZE = (4.084, 1.85, 1.5)
_AXLE_TO_CENTRE = 1.3
_STRAIGHT = 0.05  # rad/s
_JITTER = 0.15  # seconds by which a frame may miss the 2 Hz beat


@dataclass(frozen=True)
class Drive:
    """All in the frame's own ego frame."""

    command: str  # derived from the last waypoint, so it leaks part of the answer
    state: np.ndarray  # velocity x and y, and yaw rate, from the frame before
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


def plannable(frames: Sequence[FrameRecord]) -> list[int]:
    """The frames with one before and six after in their scene, at 2 Hz and all with ego poses."""
    found, run = [], 0
    last: FrameRecord | None = None
    for index, record in enumerate(frames):
        posed = record.world_from_ego is not None
        beat = (
            last is not None
            and last.scene == record.scene
            and abs(record.seconds - last.seconds - STEP_SECONDS) < _JITTER
        )
        run, last = posed * (run + 1 if beat else 1), record
        if run >= STEPS + 2:
            found.append(index - STEPS)
    return found


def read_drive(frames: Sequence[FrameRecord], index: int) -> Drive:
    before, now, *later = frames[index - 1 : index + STEPS + 1]
    state = ego_state(now.world_from_ego, before.world_from_ego, now.seconds - before.seconds)
    assert state is not None and now.world_from_ego is not None
    moves = [np.linalg.inv(now.world_from_ego) @ record.world_from_ego for record in later]
    waypoints = np.array([move[:2, 3] for move in moves])
    obstacles = [record.annotations.moved(move).values for record, move in zip(later, moves)]
    return Drive(command_of(waypoints), state, waypoints, obstacles)


def _overlaps(box: np.ndarray, others: np.ndarray) -> bool:
    """Whether a footprint meets any other: no edge direction of the two separates them."""
    own, theirs = (corners(values)[:, FOOTPRINT, :2] for values in (box[None], others))
    angles = np.stack(
        np.broadcast_arrays(box[6], box[6] + np.pi / 2, others[:, 6], others[:, 6] + np.pi / 2), 1
    )
    axes = np.stack([np.cos(angles), np.sin(angles)], 1)
    a, b = own @ axes, theirs @ axes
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
    """`plans` holds each frame's waypoints under every command. docs/planning.md defines the scores."""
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
