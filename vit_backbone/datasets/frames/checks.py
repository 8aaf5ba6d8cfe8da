"""The checks that need all of a source's frames, which `doctor` and training share.

What a single frame shows, such as its calibration, is checked whenever that frame is read.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ...errors import InputError
from ...geometry.boxes import Boxes
from ...geometry.frame import LONGEST_GAP, follows, seconds_between
from ...geometry.visibility import in_view
from .box_checks import box_findings
from .motion import Moment, check_motion
from .record import FrameRecord, FrameSource, naming
from .trust import Trust

_NO_LABEL = ("", "none", "null", "nan", ".nan")  # what a missing value becomes when a script writes text


class Report(NamedTuple):
    warnings: list[str]  # about what may be right; each names the first frame, and counts all
    labels: dict[str, int]  # the number of boxes with each label, commonest first
    scenes: int
    with_history: int  # frames that closely follow another one, both with an ego pose


def check_frames(records: Sequence[FrameRecord], rename: Mapping[str, str] | None = None) -> Report:
    """Read every frame's calibration, boxes and image headers. Pixels are not decoded.

    Raises InputError for data that would give a wrong result. A label in `rename` may be spelled in any way.
    """
    order = _Order(records)
    source = order.source
    trust = Trust.in_folder(getattr(records, "folder", Path())) if source is None else source.trust
    trust.refuse("trust_splits", () if source is None else source.split_faults())
    moments, boxes, tokens, saw_a_box = list[Moment](), list[Boxes](), set[str](), False
    for index in tqdm(range(len(records)), "Checking frames", delay=2):
        record, place = records[index], order.place(index)
        with naming(place), np.errstate(all="ignore"):
            record.check_images()
            _check_labels(record)
            if record.token in tokens:
                raise InputError(f"an earlier frame has the token {record.token!r} too. List each once.")
            saw_a_box = saw_a_box or bool(in_view(record.rig, record.annotations.values).any())
        order.add(index, record)
        moments.append(Moment(place, record.scene, record.seconds, record.world_from_ego))
        boxes.append(record.annotations)
        tokens.add(record.token)

    warnings = order.warnings()
    places = [moment.place for moment in moments]
    with np.errstate(all="ignore"):
        check_motion(moments, trust)
        trust.refuse("trust_labels", _spelling_faults(boxes, places, rename or {}))
        if any(map(len, boxes)):
            warnings += _check_boxes(boxes, places, saw_a_box, trust)
    labels = Counter(label for own in boxes for label in own.labels.tolist())
    return Report(warnings, dict(labels.most_common()), len(order.scenes), order.with_history)


def recording_warnings(records: Sequence[FrameRecord], chosen: Iterable[int]) -> list[str]:
    """Those of `check_frames` that matter to a run over the `chosen` frames in turn."""
    order = _Order(records)
    for index in chosen:
        order.add(index, records[index])
    return order.warnings()


class _Order:
    """How a source's frames follow one another."""

    def __init__(self, records: Sequence[FrameRecord]) -> None:
        self.source = records if isinstance(records, FrameSource) else None
        self.gaps: dict[str, list[str]] = defaultdict(list)
        self.last: FrameRecord | None = None
        self.scenes, self.with_history = set[str](), 0

    def place(self, index: int) -> str:
        return f"frame {index}" if self.source is None else self.source.place(index)

    def add(self, index: int, record: FrameRecord) -> None:
        if (last := self.last) is not None:
            for gap in _gaps(last, record, self.scenes):
                self.gaps[gap].append(self.place(index))
            posed = record.world_from_ego is not None and last.world_from_ego is not None
            self.with_history += posed and follows(record, last)
        self.scenes.add(record.scene)
        self.last = record

    def warnings(self) -> list[str]:
        own = [] if self.source is None else list(self.source.warnings())
        return own + [f"{at[0]}: {gap}{_in_all(len(at), 'frames')}" for gap, at in self.gaps.items()]


def _in_all(count: int, things: str) -> str:
    return f" This concerns {count:,} {things}." if count > 1 else ""


def _check_labels(record: FrameRecord) -> None:
    for index, label in enumerate(record.annotations.labels.tolist()):
        if label.strip().lower() in _NO_LABEL:
            raise InputError(
                f"box {index} has the label {label!r}, which stands for a missing value. "
                "Give the name of its class, or remove the box."
            )


def _spelling_faults(boxes: list[Boxes], places: list[str], rename: Mapping[str, str]) -> Iterator[str]:
    spellings: dict[str, str] = {}
    for own, place in zip(boxes, places):
        for label in dict.fromkeys(label for label in own.labels.tolist() if label not in rename):
            if (known := spellings.setdefault(label.strip().casefold(), label)) != label:
                yield f"{place}: the labels {known!r} and {label!r} would be two classes. Spell them alike."


def _check_boxes(boxes: list[Boxes], places: list[str], saw_a_box: bool, trust: Trust) -> Iterator[str]:
    """Raises the faults, and yields the warnings."""
    frames = np.repeat(np.arange(len(boxes)), [len(own) for own in boxes])
    labels = np.concatenate([own.labels for own in boxes])
    for box, count, text, is_fault in box_findings(np.vstack([own.values for own in boxes]), labels, frames):
        number = box - np.searchsorted(frames, frames[box])
        message = f"{places[frames[box]]}: box {number} ({labels[box]}) {text}{_in_all(count, 'boxes')}"
        if is_fault:
            trust.refuse("trust_boxes", [message])
        elif "trust_boxes" not in trust.keys:
            yield message
    if not saw_a_box:
        fault = (
            f"{places[frames[0]]}: no camera has any box in view, here or in another frame. "
            "Give boxes and cameras in one ego frame: x forward, y left, z up."
        )
        trust.refuse("trust_boxes", [fault])


def _gaps(last: FrameRecord, record: FrameRecord, earlier_scenes: set[str]) -> Iterator[str]:
    """Why a frame cannot make full use of the one before. Its results are still right."""
    if last.scene != record.scene:
        if record.scene in earlier_scenes:
            yield "its scene goes on after another, which cuts its history. Keep a scene's frames together."
        return
    if odd := set(last.rig.names) ^ set(record.rig.names):
        yield f"only one of this frame and the one before has the camera {min(odd)}. Was the camera off?"
    for key in ("seconds", "world_from_ego"):
        if (getattr(last, key) is None) != (getattr(record, key) is None):
            yield f"only one of this frame and the one before has `{key}`. Give it for every frame."
    if (step := seconds_between(last, record)) <= 0:
        yield (
            "its time is not after the frame before, so it has no history. Put the frames in time order, "
            "and name a scene for each recording."
        )
    elif step > 10 * LONGEST_GAP:  # as 50 frames a second are, in milliseconds
        yield (
            f"it comes over {10 * LONGEST_GAP:g} seconds after the frame before, so it has no history. If "
            "the times are in milliseconds, convert them. Name a scene for each recording."
        )
