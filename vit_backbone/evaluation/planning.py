"""How a planned path compares with what the car did."""

from collections.abc import Sequence

import numpy as np

from ..datasets.drives import Drive, command_of
from ..geometry.boxes import FOOTPRINT, corners
from ..models.fusion.navigation import COMMANDS
from ..models.fusion.waypoints import STEP_SECONDS, STEPS

_EGO_SIZE = (4.084, 1.85, 1.5)
_AXLE_TO_CENTRE = 1.3


def constant_velocity(drive: Drive) -> dict[str, np.ndarray]:
    """The plan of a car that keeps its velocity, whatever it is told."""
    return dict.fromkeys(COMMANDS, STEP_SECONDS * np.arange(1, STEPS + 1)[:, None] * drive.state[:2])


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
