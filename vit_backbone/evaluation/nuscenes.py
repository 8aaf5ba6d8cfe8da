"""nuScenes detection scores: mAP, the five error terms and NDS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..datasets.frames.record import FrameRecord
from ..datasets.nuscenes import CLASSES, CYCLES, RACK, RANGES
from ..errors import InputError
from ..geometry.boxes import Boxes, contains
from ..geometry.frame import Frame
from ..geometry.rig import CameraRig
from ..geometry.visibility import in_regions, in_view, sees_all_round

ERRORS = ("ATE", "ASE", "AOE", "AVE", "AAE")  # translation, scale, orientation, velocity, attribute
_UNDEFINED = {"traffic_cone": ("AOE", "AVE", "AAE"), "barrier": ("AVE", "AAE")}
_THRESHOLDS = (0.5, 1.0, 2.0, 4.0)
_ERROR_THRESHOLD = 2.0
_RECALLS = np.linspace(0, 1, 101)
_FIRST_RECALL = 11  # recall and precision up to 0.1 do not count
_OTHER_RANGE = 50  # for classes that nuScenes lacks


@dataclass(frozen=True)
class Truth:
    """What is known of one frame, in the world frame."""

    boxes: Boxes  # the annotations that are to be found
    ego: np.ndarray  # the car's x and y
    unseen: Boxes = field(default_factory=Boxes.of)  # annotations outside every camera's view
    ignored_boxes: Boxes = field(default_factory=Boxes.of)
    ignored_regions: tuple[np.ndarray, ...] = ()  # in the images of `rig`
    rig: CameraRig | None = None

    @classmethod
    def of(cls, frame: Frame | FrameRecord) -> "Truth":
        world = np.eye(4) if frame.world_from_ego is None else frame.world_from_ego
        boxes, seen = frame.annotations.moved(world), expected(frame)
        ignored = frame.ignored_boxes.moved(world)
        return cls(
            boxes[seen], world[:2, 3], boxes[~seen], ignored, frame.ignored_regions, frame.rig.moved(world)
        )


def expected(frame: Frame | FrameRecord) -> np.ndarray:
    """Which annotations count as missed if they are not found.

    Those in some camera's view do. For a rig that sees all round, all do, as in nuScenes' own scores:
    its only blind spots are beside the car.
    """
    rig = frame.uncut_rig if isinstance(frame, Frame) and frame.uncut_rig else frame.rig
    seen = in_view(rig, frame.annotations.values) | (frame.annotations.labels == RACK)
    return seen if seen.all() else seen | sees_all_round(rig)


class _Sample(NamedTuple):
    """One class in one frame."""

    truth: Boxes
    boxes: Boxes
    to_ignored: np.ndarray  # metres from each of `boxes` to the nearest thing that is not scored


@dataclass(frozen=True)
class Scores:
    per_class: dict[str, dict[str, float]]  # AP and the error terms
    present: tuple[str, ...]  # the classes with ground truth

    def summary(self, classes: Sequence[str] | None = None) -> dict[str, float]:
        """Means over all classes, as nuScenes reports them, or over those given."""
        rows = [self.per_class[name] for name in (self.per_class if classes is None else classes)]
        means = {}
        for key in ("AP", *ERRORS):
            defined = [row[key] for row in rows if key in row]
            means[f"m{key}"] = float(np.mean(defined)) if defined else float(key != "AP")
        return means | {"NDS": (5 * means["mAP"] + sum(max(0, 1 - means[f"m{key}"]) for key in ERRORS)) / 10}


def score(
    truths: Mapping[str, Truth],
    found: Mapping[str, Boxes],
    classes: Sequence[str] = CLASSES,
    max_range: float | None = None,
) -> Scores:
    """Score world-frame boxes by sample token. Among equal scores the later box goes first.

    `max_range` is the metres within which every class is scored, in place of nuScenes' range for each.
    A box that matches no annotation is left out, not counted as false, if it lies on something ignored.
    """
    if odd := set(truths) ^ set(found):
        raise InputError(f"Results and ground truth must cover the same samples; {min(odd)} is in only one.")
    frames = []
    for token, boxes in found.items():
        truth = truths[token]
        boxes = _scored(boxes, truth, max_range)
        frames.append((_scored(truth.boxes, truth, max_range), boxes, _distances_to_ignored(boxes, truth)))
    per_class, present = {}, []
    for name in classes:
        samples = [
            _Sample(real[real.labels == name], boxes[boxes.labels == name], to_ignored[boxes.labels == name])
            for real, boxes, to_ignored in frames
        ]
        row = _class_scores(samples, np.pi if name == "barrier" else 2 * np.pi)
        per_class[name] = {key: value for key, value in row.items() if key not in _UNDEFINED.get(name, ())}
        present += [name] if any(len(sample.truth) for sample in samples) else []
    return Scores(per_class, tuple(present))


def recall_and_precision(
    truths: Sequence[Truth], found: Sequence[Boxes], name: str, lowest_score: float, reach: float
) -> tuple[float, float]:
    """Of one class within `reach` metres, where a box must lie within 2 m. 0 with nothing to count."""
    hits = real = reported = 0
    for truth, boxes in zip(truths, found, strict=True):
        wanted, boxes = (_scored(x, truth, reach) for x in (truth.boxes, boxes[boxes.scores >= lowest_score]))
        wanted, boxes = wanted[wanted.labels == name], boxes[boxes.labels == name]
        hit = _match(wanted, boxes, _ERROR_THRESHOLD) >= 0
        hits, real = hits + hit.sum(), real + len(wanted)
        reported += (hit | (_distances_to_ignored(boxes, truth) >= _ERROR_THRESHOLD)).sum()
    return float(hits / max(real, 1)), float(hits / max(reported, 1))


def _scored(boxes: Boxes, truth: Truth, max_range: float | None) -> Boxes:
    ranges = max_range or np.array([RANGES.get(label, _OTHER_RANGE) for label in boxes.labels])
    near = np.linalg.norm(boxes.values[:, :2] - truth.ego, axis=1) < ranges
    in_rack = contains(truth.boxes.values[truth.boxes.labels == RACK], boxes.values[:, :3]).any(1)
    return boxes[near & (boxes.points != 0) & ~(in_rack & np.isin(boxes.labels, CYCLES))]


def _distances(first: Boxes, second: Boxes) -> np.ndarray:
    return np.linalg.norm(first.values[:, None, :2] - second.values[:, :2], axis=-1)


def _distances_to_ignored(boxes: Boxes, truth: Truth) -> np.ndarray:
    """To an ignored box, or to an unseen one of the same class. It is 0 within an ignored box or region."""
    to_unseen = np.where(
        boxes.labels[:, None] == truth.unseen.labels, _distances(boxes, truth.unseen), np.inf
    )
    nearest = np.hstack([to_unseen, _distances(boxes, truth.ignored_boxes)]).min(1, initial=np.inf)
    inside = contains(truth.ignored_boxes.values, boxes.values[:, :2]).any(1)
    if truth.rig is not None:
        inside |= in_regions(truth.rig, truth.ignored_regions, boxes.values)
    return np.where(inside, 0, nearest)


def _match(truth: Boxes, boxes: Boxes, threshold: float) -> np.ndarray:
    """For each box, best first, the nearest free ground truth within the threshold, or -1."""
    matches = np.full(len(boxes), -1)
    distances = _distances(boxes, truth)
    order = np.argsort(boxes.scores, kind="stable")[::-1]
    for index in order[(distances[order] < threshold).any(1)]:
        nearest = distances[index].argmin()
        if distances[index, nearest] < threshold:
            matches[index], distances[:, nearest] = nearest, np.inf
    return matches


def _errors(truth: Boxes, boxes: Boxes, period: float) -> np.ndarray:
    a, b = truth.values, boxes.values
    shared = np.minimum(a[:, 3:6], b[:, 3:6]).prod(1)
    return np.column_stack(
        [
            np.linalg.norm(a[:, :2] - b[:, :2], axis=1),
            1 - shared / (a[:, 3:6].prod(1) + b[:, 3:6].prod(1) - shared),
            np.abs((a[:, 6] - b[:, 6] + period / 2) % period - period / 2),
            np.linalg.norm(a[:, 7:] - np.nan_to_num(b[:, 7:]), axis=1),  # as in the results file
            np.where(truth.attributes == "", np.nan, truth.attributes != boxes.attributes),
        ]
    )


def _class_scores(samples: list[_Sample], period: float) -> dict[str, float]:
    row = {"AP": 0.0} | dict.fromkeys(ERRORS, 1.0)
    total = sum(len(sample.truth) for sample in samples)
    if not total:
        return row
    scores = np.concatenate([sample.boxes.scores for sample in samples])
    to_ignored = np.concatenate([sample.to_ignored for sample in samples])
    ranking = np.argsort(scores, kind="stable")[::-1]
    areas = []
    for threshold in _THRESHOLDS:
        matches = [_match(sample.truth, sample.boxes, threshold) for sample in samples]
        hit = np.concatenate(matches) >= 0
        if not hit.any():
            continue
        order = ranking[(hit | (to_ignored >= threshold))[ranking]]
        hits = hit[order].cumsum()
        precision = np.interp(_RECALLS, hits / total, hits / np.arange(1, len(hits) + 1), right=0)
        areas.append((precision[_FIRST_RECALL:] - 0.1).clip(0).mean() / 0.9)
        if threshold == _ERROR_THRESHOLD:
            errors = np.concatenate(
                [_errors(t[m[m >= 0]], b[m >= 0], period) for (t, b, _), m in zip(samples, matches)]
            )
            best_first = np.argsort(scores[hit], kind="stable")[::-1]
            confidence = np.interp(_RECALLS, hits / total, scores[order], right=0)
            for key, column in zip(ERRORS, errors[best_first].T):
                row[key] = _mean_error(column, scores[hit][best_first], confidence)
    return row | {"AP": float(sum(areas)) / len(_THRESHOLDS)}


def _mean_error(errors: np.ndarray, scores: np.ndarray, confidence: np.ndarray) -> float:
    """The running mean of an error, averaged over the recalls reached. With nothing to measure it is 1."""
    last = np.flatnonzero(confidence).max(initial=0)
    if last < _FIRST_RECALL or np.isnan(errors).all():
        return 1.0
    running = np.nancumsum(errors) / np.cumsum(~np.isnan(errors)).clip(1)
    return float(np.interp(confidence, scores[::-1], running[::-1])[_FIRST_RECALL : last + 1].mean())
