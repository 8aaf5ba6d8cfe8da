"""nuScenes detection scores: mAP, the five error terms and NDS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from ..geometry.boxes import Boxes, contains
from .nuscenes import CLASSES, CYCLES, RACK, RANGES

ERRORS = ("ATE", "ASE", "AOE", "AVE", "AAE")  # translation, scale, orientation, velocity, attribute
_UNDEFINED = {"traffic_cone": ("AOE", "AVE", "AAE"), "barrier": ("AVE", "AAE")}
_THRESHOLDS = (0.5, 1.0, 2.0, 4.0)
_ERROR_THRESHOLD = 2.0
_RECALLS = np.linspace(0, 1, 101)
_FIRST_RECALL = 11  # recall and precision up to 0.1 do not count
_OTHER_RANGE = 50  # for classes that nuScenes lacks


@dataclass(frozen=True)
class Truth:
    boxes: Boxes  # every annotation, in the world frame
    ego: np.ndarray  # the car's x and y there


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
    truths: Mapping[str, Truth], found: Mapping[str, Boxes], classes: Sequence[str] = CLASSES
) -> Scores:
    """Score world-frame boxes by sample token. Among equal scores the later box goes first."""
    if odd := set(truths) ^ set(found):
        raise InputError(f"Results and ground truth must cover the same samples; {min(odd)} is in only one.")
    pairs = [(_scored(truths[t].boxes, truths[t]), _scored(boxes, truths[t])) for t, boxes in found.items()]
    per_class, present = {}, []
    for name in classes:
        own = [(truth[truth.labels == name], boxes[boxes.labels == name]) for truth, boxes in pairs]
        row = _class_scores(own, np.pi if name == "barrier" else 2 * np.pi)
        per_class[name] = {key: value for key, value in row.items() if key not in _UNDEFINED.get(name, ())}
        present += [name] if any(len(truth) for truth, _ in own) else []
    return Scores(per_class, tuple(present))


def _scored(boxes: Boxes, truth: Truth) -> Boxes:
    ranges = np.array([RANGES.get(label, _OTHER_RANGE) for label in boxes.labels])
    near = np.linalg.norm(boxes.values[:, :2] - truth.ego, axis=1) < ranges
    in_rack = contains(truth.boxes.values[truth.boxes.labels == RACK], boxes.values[:, :3]).any(1)
    return boxes[near & (boxes.points != 0) & ~(in_rack & np.isin(boxes.labels, CYCLES))]


def _match(truth: Boxes, boxes: Boxes, threshold: float) -> np.ndarray:
    """For each box, best first, the nearest free ground truth within the threshold, or -1."""
    matches = np.full(len(boxes), -1)
    distances = np.linalg.norm(boxes.values[:, None, :2] - truth.values[:, :2], axis=-1)
    order = np.argsort(boxes.scores, kind="stable")[::-1]
    for index in order[(distances < threshold).any(1)[order]]:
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
            np.linalg.norm(a[:, 7:] - b[:, 7:], axis=1),
            np.where(truth.attributes == "", np.nan, truth.attributes != boxes.attributes),
        ]
    )


def _class_scores(pairs: list[tuple[Boxes, Boxes]], period: float) -> dict[str, float]:
    row = {"AP": 0.0} | dict.fromkeys(ERRORS, 1.0)
    total = sum(len(truth) for truth, _ in pairs)
    if not total:
        return row
    scores = np.concatenate([boxes.scores for _, boxes in pairs])
    order = np.argsort(scores, kind="stable")[::-1]
    areas = []
    for threshold in _THRESHOLDS:
        matches = [_match(truth, boxes, threshold) for truth, boxes in pairs]
        hit = np.concatenate(matches) >= 0
        if not hit.any():
            continue
        hits = hit[order].cumsum()
        precision = np.interp(_RECALLS, hits / total, hits / np.arange(1, len(hits) + 1), right=0)
        areas.append((precision[_FIRST_RECALL:] - 0.1).clip(0).mean() / 0.9)
        if threshold == _ERROR_THRESHOLD:
            errors = np.concatenate(
                [_errors(t[m[m >= 0]], b[m >= 0], period) for (t, b), m in zip(pairs, matches)]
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
