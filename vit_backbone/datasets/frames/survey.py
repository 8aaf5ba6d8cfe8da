"""The likely mistakes that show only between frames, or over all of them."""

from collections.abc import Iterator

import numpy as np

from ...geometry.frame import LONGEST_GAP
from ...geometry.plausibility import FASTEST, Doubt
from ...geometry.visibility import in_view
from .clocks import SHORTEST_GAP
from .record import FrameRecord

Readings = list[tuple[float, str]]  # a value from each frame, and the frame's place
_NEAR = 30  # metres within which the road is taken to be level
_FAR = 150  # metres
_SUNK = 0.2  # of a box's height; the centre of a box that stands on the ground is at 0.5
_BACKWARDS = -2  # metres a second; quicker than parking
_LEAP = 500  # times the usual step, which a change of unit passes


def _median(readings: Readings) -> tuple[float, str]:
    """NaN if there are none, which fails every comparison."""
    return sorted(readings)[(len(readings) - 1) // 2] if readings else (np.nan, "")


class Survey:
    """`add` every frame in order, then ask for the `conclusions`."""

    def __init__(self) -> None:
        self.scenes: set[str] = set()
        self.with_history = 0
        self._last: FrameRecord | None = None
        self._tokens: set[str] = set()
        self._spellings: dict[str, str] = {}
        self._saw_a_box = False
        self._steps: Readings = []  # seconds since the frame before
        self._speeds: Readings = []  # along the ego frame's x axis
        self._lifts: Readings = []  # how high the near boxes' centres are, as a share of their height
        self._distances: Readings = []  # to the nearest box

    def add(self, record: FrameRecord, place: str) -> list[Doubt]:
        doubts = [*self._names(record), *self._sequence(record, place)]
        if len(boxes := record.annotations.values):
            distances = np.hypot(boxes[:, 0], boxes[:, 1])
            self._distances.append((distances.min(), place))
            self._saw_a_box = self._saw_a_box or bool(in_view(record.rig, boxes).any())
            if len(near := boxes[distances < _NEAR]):
                self._lifts.append((np.sort(near[:, 2] / near[:, 5])[len(near) // 2], place))
        self._last = record
        return doubts

    def _names(self, record: FrameRecord) -> Iterator[Doubt]:
        if record.token in self._tokens:
            yield "token", f"an earlier frame has the token {record.token!r} too. List each frame once."
        self._tokens.add(record.token)
        for label in dict.fromkeys(record.annotations.labels.tolist()):
            if (known := self._spellings.setdefault(label.strip().casefold(), label)) != label:
                yield (
                    f"label {label}",
                    f"the labels {known!r} and {label!r} are two classes. Spell them alike.",
                )

    def _sequence(self, record: FrameRecord, place: str) -> Iterator[Doubt]:
        last = self._last
        if last is None or last.scene != record.scene:
            if record.scene in self.scenes:
                yield (
                    "scene",
                    f"the scene {record.scene!r} goes on after another one, which cuts its history. "
                    "Keep the frames of a scene together.",
                )
            self.scenes.add(record.scene)
            return
        if odd := set(last.rig.names) ^ set(record.rig.names):
            yield (
                "cameras",
                f"only one of this frame and the one before has the camera {min(odd)}. "
                "Add the missing image, unless the camera was off.",
            )
        step = record.seconds - last.seconds
        if step <= 0:
            yield (
                "order",
                f"its time, {record.seconds:.3f} s, is not after the frame before ({last.seconds:.3f}), "
                "so it has no history. Put the frames in time order, and name a scene for each recording.",
            )
            return
        self._steps.append((step, place))
        if (record.world_from_ego is None) != (last.world_from_ego is None):
            yield (
                "pose",
                "only one of this frame and the one before has world_from_ego, so history and planning "
                "skip them. Give it for every frame.",
            )
        elif record.world_from_ego is not None and last.world_from_ego is not None:
            self.with_history += step <= LONGEST_GAP
            move = record.world_from_ego[:3, 3] - last.world_from_ego[:3, 3]
            self._speeds.append((move @ last.world_from_ego[:3, 0] / step, place))
            if (metres := np.linalg.norm(move)) > FASTEST * step:
                yield (
                    "speed",
                    f"world_from_ego moves {metres:,.0f} m in {step:.3g} seconds. Give metres and seconds, "
                    "and start a new scene where the pose jumps.",
                )

    def conclusions(self) -> Iterator[str]:
        yield from self._about_time()
        yield from self._about_boxes()

    def _about_time(self) -> Iterator[str]:
        step, place = _median(self._steps)
        if step > LONGEST_GAP:
            yield (
                f"{place}: frames are usually {step:,.6g} seconds apart, and history needs "
                f"{LONGEST_GAP:g} or less. If the times are in milliseconds, convert them to seconds."
            )
        elif step < SHORTEST_GAP:
            yield f"{place}: frames are usually only {step:.3g} seconds apart. Check the unit of the times."
        elif leaps := [(length, at) for length, at in self._steps if length > _LEAP * step]:
            yield (
                f"{leaps[0][1]}: it comes {leaps[0][0]:,.6g} seconds after the frame before, where "
                f"{step:.3g} is usual. Give all times in one unit, and name a scene for each recording."
            )
        speed, place = _median(self._speeds)
        if speed < _BACKWARDS:
            yield (
                f"{place}: by world_from_ego the vehicle drives backwards, here and in most frames. Check "
                "that the pose is not ego_from_world, and that the ego frame's x axis points forward."
            )

    def _about_boxes(self) -> Iterator[str]:
        lift, place = _median(self._lifts)
        if lift < _SUNK:
            yield (
                f"{place}: the boxes are sunk into the ground, here and in most frames. Give the centre "
                "of each box, not of its bottom, in an ego frame whose z is 0 on the ground."
            )
        distance, place = _median(self._distances)
        if distance > _FAR:
            yield (
                f"{place}: the nearest box is {distance:,.0f} m away, and most frames have none nearer. "
                "Give metres in the ego frame, not in the world's."
            )
        elif self._distances and not self._saw_a_box:
            yield (
                f"{self._distances[0][1]}: no camera has any box in view, here or in another frame. "
                "Give boxes and cameras in one ego frame: x forward, y left, z up."
            )
