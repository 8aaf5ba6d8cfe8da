"""What is where in a generated scene, and when. A junction lies at the origin; traffic keeps right."""

from dataclasses import dataclass

import numpy as np

from ...geometry.boxes import contains, corners
from ...geometry.poses import yaw_pose

FRAME_STEP = 0.5  # seconds, as in nuScenes
LANE, KERB, VERGE = 1.9, 6.4, 9.4  # metres from a road's centre line
PARKING = 5.2
NEARBY = 27.0  # road users are placed within this many metres of the route
# Mean length, width and height, and how many are tried for every two seconds of driving.
_KINDS = {
    "car": ((4.4, 1.85, 1.55), 13),
    "truck": ((6.8, 2.4, 3.0), 4),
    "pedestrian": ((0.65, 0.65, 1.75), 8),
    "tree": ((0.4, 0.4, 5.0), 8),
}
_TURNS = {"right": -1, "straight": 0, "left": 1}
_TICK = 0.1
_BLOCKED = 0.35  # the share of scenes in which a vehicle stands in the ego car's lane
_BRAKING = 4.0  # metres a second squared
_STOPPING_GAP = 5.7  # metres from the ego car's rear axle to that vehicle's tail


@dataclass(frozen=True)
class Actor:
    kind: str
    start: np.ndarray  # its box at time 0, with velocity
    colours: np.ndarray  # [2, 3]

    def box(self, seconds: float) -> np.ndarray:
        box = self.start.copy()
        box[:2] += box[7:] * seconds
        return box


@dataclass(frozen=True)
class World:
    seed: tuple[int, ...]
    arms: tuple[bool, ...]  # whether a road leaves the junction to the east, north, west and south
    times: np.ndarray
    route: np.ndarray  # the ego car's x, y and yaw at `times`
    actors: list[Actor]

    def scene_from_ego(self, seconds: float) -> np.ndarray:
        x, y, yaw = (np.interp(seconds, self.times, column) for column in self.route.T)
        return yaw_pose(x, y, yaw)

    def boxes(self, seconds: float) -> np.ndarray:
        return np.array([actor.box(seconds) for actor in self.actors]).reshape(-1, 9)


def _along_route(travelled: np.ndarray, turn: int) -> np.ndarray:
    """Poses on the lane that comes from the west. `travelled` is 0 where the junction begins."""
    if not turn:
        return np.column_stack([travelled - KERB, np.full_like(travelled, -LANE), np.zeros_like(travelled)])
    radius = KERB + turn * LANE
    angle = (travelled / radius).clip(0, np.pi / 2)
    after = (travelled - radius * np.pi / 2).clip(0)
    x = -KERB + travelled.clip(None, 0) + radius * np.sin(angle)
    return np.column_stack([x, -LANE + turn * (radius * (1 - np.cos(angle)) + after), turn * angle])


def _actor(rng: np.random.Generator, kind: str, x: float, y: float, yaw: float, speed: float) -> Actor:
    size = np.array(_KINDS[kind][0]) * rng.uniform(0.9, 1.1, 3)
    colours = rng.uniform(25, 235, (2, 3))
    if kind == "tree":
        colours = np.array([[90, 65, 45], [55, 115, 50]]) * rng.uniform(0.7, 1.3, (2, 3))
    elif rng.random() < 0.35:
        colours[0] = colours[0, 0]  # white, grey and black are common
    return Actor(
        kind, np.array([x, y, size[2] / 2, *size, yaw, speed * np.cos(yaw), speed * np.sin(yaw)]), colours
    )


def _candidate(rng: np.random.Generator, kind: str, arms: tuple[bool, ...], near: np.ndarray) -> Actor | None:
    """Something on or beside a road near a point, as it is at time 0."""
    axis, side = int(rng.integers(2)), rng.choice([-1, 1])
    along, yaw = near[axis] + rng.uniform(-NEARBY, NEARBY), 0.0 if side < 0 else np.pi
    if kind == "tree":
        across, speed = rng.uniform(VERGE + 1, VERGE + 10), 0.0
    elif kind == "pedestrian":
        across, speed = rng.uniform(KERB + 0.6, VERGE - 0.4), rng.choice([0, rng.uniform(0.9, 1.7)])
        yaw = rng.choice([0, np.pi]) + rng.normal(0, 0.1) if speed else rng.uniform(-np.pi, np.pi)
    elif rng.random() < 0.5:
        across, speed = LANE + rng.normal(0, 0.15), rng.uniform(2, 8)
    elif rng.random() < 0.65:
        across, speed, yaw = PARKING + rng.normal(0, 0.1), 0.0, yaw + rng.normal(0, 0.04)
    else:  # parked off the road, at any angle
        across, speed, yaw = rng.uniform(VERGE + 3.5, VERGE + 12), 0.0, rng.uniform(-np.pi, np.pi)
    x, y = (along, side * across) if axis == 0 else (-side * across, along)
    blocks_crossing = abs(along) < (KERB if kind == "pedestrian" else VERGE + 3) and not speed
    if not arms[axis + 2 * (along < 0)] or blocks_crossing or np.hypot(x - near[0], y - near[1]) > NEARBY:
        return None
    return _actor(rng, kind, x, y, yaw + axis * np.pi / 2, speed)


def _collides(box: np.ndarray, others: np.ndarray) -> bool:
    others = others[np.linalg.norm(others[:, :2] - box[:2], axis=1) < 9]
    if not len(others):
        return False
    grown = others + np.array([0, 0, 0, 1.0, 0.5, 0, 0, 0, 0])
    outline = corners(box[None])[0, ::2, :2]
    samples = np.concatenate([(outline[:, None] + outline).reshape(-1, 2) / 2, corners(box[None])[0, :, :2]])
    return bool(contains(grown, samples).any() or contains(box[None], others[:, :2]).any())


def _drive(
    rng: np.random.Generator, times: np.ndarray, middle: float, turn: int
) -> tuple[np.ndarray, list[Actor]]:
    """The route at `times`, and the vehicle that ends it, if one does."""
    speed = rng.uniform(3, 8)
    if rng.random() >= _BLOCKED:
        return _along_route(speed * (times - middle) + rng.uniform(-18, 16), turn), []
    stop, halted = rng.uniform(-30, -14), rng.uniform(0.3, 1.6) + speed / _BRAKING
    left = (halted - times).clip(0)
    braking = left.clip(None, speed / _BRAKING)
    route = _along_route(stop - _BRAKING * braking**2 / 2 - speed * (left - braking), turn)
    ahead = _actor(rng, "car" if rng.random() < 0.75 else "truck", stop - KERB, -LANE, 0, 0)
    ahead.start[0] += _STOPPING_GAP + ahead.start[3] / 2
    return route, [ahead]


def make_world(seed: tuple[int, ...], frames: int) -> World:
    rng = np.random.default_rng(seed)
    turn = _TURNS[rng.choice(list(_TURNS))]
    arms = [True] * 4
    if rng.random() < 0.4:  # a T junction, without one of the arms that the route does not use
        arms[rng.choice([arm for arm in (0, 1, 3) if arm != turn % 4])] = False
    duration = (frames - 1) * FRAME_STEP
    times = np.arange(-2 * _TICK, duration + 2 * _TICK, _TICK)
    world = World(seed, tuple(arms), times, *_drive(rng, times, duration / 2, turn))

    moments = np.arange(frames) * FRAME_STEP
    occupied = []
    for moment in moments:
        pose = world.scene_from_ego(moment)
        centre = pose[:2, 3] + 1.3 * pose[:2, 0]
        ego = [*centre, 0.8, 6.5, 2.6, 1.6, np.arctan2(pose[1, 0], pose[0, 0]), 0, 0]
        occupied.append(np.vstack([ego, world.boxes(moment)]))
    for stretch in np.array_split(moments, max(frames // 4, 1)):
        near = world.scene_from_ego(stretch.mean())[:2, 3]
        for kind in rng.permutation([kind for kind, (_, count) in _KINDS.items() for _ in range(count)]):
            tries = (_candidate(rng, str(kind), world.arms, near) for _ in range(3))
            if (actor := next(filter(None, tries), None)) is None:
                continue
            actor = Actor(actor.kind, actor.box(-stretch.mean()), actor.colours)
            if not any(_collides(actor.box(moment), others) for moment, others in zip(moments, occupied)):
                world.actors.append(actor)
                occupied = [
                    np.vstack([others, actor.box(moment)]) for moment, others in zip(moments, occupied)
                ]
    return world
