"""Velocities, from where each box was a frame earlier."""

from dataclasses import replace

import numpy as np

from ...geometry.boxes import Boxes

FASTEST = 3.5  # of its own lengths a second, which is 15 m/s for a car and 2.5 m/s for a pedestrian
_NOISE = 0.2, 0.03  # of a position: metres, and the share of its distance
SURE = 0.15  # the least score of an earlier box


def with_velocities(now: Boxes, before: Boxes, seconds: float) -> Boxes:
    """Both are in the present ego frame. Objects move along their length. One with no match keeps NaN."""
    before = before[before.scores >= SURE]
    if not len(now) or not len(before):
        return now
    front = np.column_stack([np.cos(now.values[:, 6]), np.sin(now.values[:, 6])])
    steps = now.values[:, None, :2] - before.values[:, :2]
    along = (steps * front[:, None]).sum(-1)
    across = np.linalg.norm(steps - along[..., None] * front[:, None], axis=-1)
    noise = (_NOISE[0] + _NOISE[1] * np.linalg.norm(now.values[:, :2], axis=1))[:, None]
    reach = FASTEST * now.values[:, 3:4] * seconds + 2 * noise
    costs = np.hypot(along / reach, across / (3 * noise))
    costs[now.labels[:, None] != before.labels] = np.inf
    values = now.values.copy()
    for index, row in enumerate(costs):  # the best boxes choose first
        if row[match := row.argmin()] < 1:
            step = along[index, match]
            # A step that is lost in the noise is more likely none.
            values[index, 7:] = front[index] * step / seconds * step**2 / (step**2 + noise[index, 0] ** 2)
            costs[:, match] = np.inf
    return replace(now, values=values)
