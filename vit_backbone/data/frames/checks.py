"""Checks of every frame of a source, which `doctor` and training share."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from tqdm import tqdm

from ...geometry.plausibility import FASTEST, box_doubts, camera_doubts
from .clocks import LONGEST_GAP
from .record import FrameRecord, FrameSource, naming

Doubt = tuple[str, str]  # a kind of fault, and a sentence with its cause and fix
_NEAR = 30  # metres within which the road is taken to be level
_SUNK = 0.2  # of a box's height; the centre of a box that stands on the ground is at 0.5


def check_frames(records: Sequence[FrameRecord]) -> list[str]:
    """Read every frame's calibration, boxes and image headers. Pixels are not decoded.

    Raises InputError at the first frame that cannot be used. Returns one warning for each kind of likely
    mistake, which names the first frame that has it and counts the others.
    """
    source = records if isinstance(records, FrameSource) else None
    trusted = source is not None and source.trust_calibration
    survey, first, counts = _Survey(), {}, Counter[str]()
    for index in tqdm(range(len(records)), "Checking frames", delay=2):
        record = records[index]
        place = f"frame {index}" if source is None else source.place(index)
        with naming(place):
            record.check_images()
        doubts = [*box_doubts(record.annotations), *_shared_images(record), *survey.add(record, place)]
        doubts += [] if trusted else camera_doubts(record.rig)
        for kind, sentence in dict(reversed(doubts)).items():
            first.setdefault(kind, f"{place}: {sentence}")
            counts[kind] += 1
    found = [first[kind] + _in_all(count, len(records)) for kind, count in counts.items()]
    return [*([] if source is None else source.warnings()), *found, *survey.conclusions()]


def _in_all(count: int, total: int) -> str:
    return f" This concerns {count:,} of the {total:,} frames." if count > 1 else ""


def _shared_images(record: FrameRecord) -> Iterator[Doubt]:
    for path, count in Counter(record.paths).items():
        if count > 1:
            names = " and ".join(name for name, own in zip(record.rig.names, record.paths) if own == path)
            yield "shared image", f"{names} have the same image, {path}. Give each camera its own images."


class _Survey:
    """The faults that show only between frames, or over all of them."""

    def __init__(self) -> None:
        self.last: FrameRecord | None = None
        self.scenes: set[str] = set()
        self.tokens: set[str] = set()
        self.spellings: dict[str, str] = {}
        self.steps: list[tuple[float, str]] = []  # seconds since the frame before, and the place
        self.lifts: list[tuple[float, str]] = []  # the usual height of a frame's box centres, and the place

    def add(self, record: FrameRecord, place: str) -> list[Doubt]:
        doubts = [*self._names(record), *self._sequence(record, place)]
        boxes = record.annotations.values
        near = boxes[np.hypot(boxes[:, 0], boxes[:, 1]) < _NEAR]
        if len(near):
            self.lifts.append((np.sort(near[:, 2] / near[:, 5])[len(near) // 2], place))
        self.last = record
        return doubts

    def _names(self, record: FrameRecord) -> Iterator[Doubt]:
        if record.token in self.tokens:
            yield "token", f"an earlier frame has the token {record.token!r} too. List each frame once."
        self.tokens.add(record.token)
        for label in dict.fromkeys(record.annotations.labels.tolist()):
            if (known := self.spellings.setdefault(label.strip().casefold(), label)) != label:
                yield (
                    f"label {label}",
                    f"the labels {known!r} and {label!r} are two classes. Spell them alike.",
                )

    def _sequence(self, record: FrameRecord, place: str) -> Iterator[Doubt]:
        last = self.last
        if last is None or last.scene != record.scene:
            if record.scene in self.scenes:
                yield (
                    "scene",
                    f"the scene {record.scene!r} goes on after another one, which cuts its history. "
                    "Keep the frames of a scene together.",
                )
            self.scenes.add(record.scene)
            return
        step = record.seconds - last.seconds
        if step <= 0:
            yield (
                "order",
                f"its time, {record.seconds:.3f} s, is not after the frame before ({last.seconds:.3f}), "
                "so it has no history. Put the frames in time order, and name a scene for each recording.",
            )
            return
        self.steps.append((step, place))
        if (record.world_from_ego is None) != (last.world_from_ego is None):
            yield (
                "pose",
                "only one of this frame and the one before has world_from_ego, so history and planning "
                "skip them. Give it for every frame.",
            )
        elif record.world_from_ego is not None and last.world_from_ego is not None:
            metres = np.linalg.norm(record.world_from_ego[:3, 3] - last.world_from_ego[:3, 3])
            if metres > FASTEST * step:
                yield (
                    "speed",
                    f"world_from_ego moves {metres:,.0f} m in {step:.3g} seconds. Give metres and seconds, "
                    "and start a new scene where the pose jumps.",
                )

    def conclusions(self) -> Iterator[str]:
        if self.steps:
            step, place = sorted(self.steps)[(len(self.steps) - 1) // 2]
            if step > LONGEST_GAP:
                yield (
                    f"{place}: frames are usually {step:,.6g} seconds apart, and history needs "
                    f"{LONGEST_GAP:g} or less. If the times are in milliseconds, convert them to seconds."
                )
        if self.lifts:
            lift, place = sorted(self.lifts)[len(self.lifts) // 2]
            if lift < _SUNK:
                yield (
                    f"{place}: the boxes are sunk into the ground, here and in most frames. Give the centre "
                    "of each box, not of its bottom, in an ego frame whose z is 0 on the ground."
                )
