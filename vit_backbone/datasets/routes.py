"""Routes drawn at random over real frames, and how far each is free of the frame's boxes."""

import numpy as np

from ..errors import InputError
from ..geometry.boxes import Boxes, contains
from ..geometry.rig import CameraRig
from ..models.vlm.routes import HALF_WIDTH, POINTS, SPACING

# In radians. The routes fan out over all that KITTI's camera sees, so that those of a frame differ in answer.
_HEADING, _TURN = 0.6, 0.4
_FINE = 0.25  # metres between the places at which a route is checked: less than any object's width


def draw_routes(rig: CameraRig, count: int, rng: np.random.Generator) -> np.ndarray:
    """Arcs [count, POINTS, 2] that lead ahead from the car, and end where a camera sees them.

    The boxes play no part in the draw, so that a route alone does not give its answer away.
    """
    heading, turn = (rng.uniform(-most, most, (8 * count, 1)) for most in (_HEADING, _TURN))
    angles = heading + turn * (np.arange(POINTS) + 0.5) / POINTS
    routes = SPACING * np.stack([np.cos(angles), np.sin(angles)], -1).cumsum(1)
    seen = rig.project(np.pad(routes[:, -1], ((0, 0), (0, 1)), constant_values=1.0))[1].any(0).numpy()
    if seen.sum() < count:
        raise InputError(f"The cameras {rig.names} see too little of the road ahead to draw routes on it.")
    return routes[seen][:count]


def free_distances(routes: np.ndarray, boxes: Boxes) -> np.ndarray:
    """[routes]: the metres along each at which a car's width first meets a box's footprint, or infinity."""
    starts = np.pad(routes[:, :-1], ((0, 0), (1, 0), (0, 0)))
    ahead = (routes - starts)[:, :, None, None] / SPACING
    along = np.arange(0, SPACING, _FINE)[:, None, None]
    across = np.linspace(-HALF_WIDTH, HALF_WIDTH, round(2 * HALF_WIDTH / _FINE) + 1)[:, None]
    points = starts[:, :, None, None] + along * ahead + across * ahead[..., ::-1] * (-1, 1)
    inside = contains(boxes.values, points.reshape(-1, 2)).reshape(len(routes), POINTS * len(along), -1)
    hit = np.asarray(inside.any(2))
    return np.where(hit.any(1), hit.argmax(1) * _FINE, np.inf)
