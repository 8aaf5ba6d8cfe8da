"""How far the boxes of an exported detector are those of `predict`."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..inference import ImageDetector
from .pixels import as_input

_TOLERANCE = 0.0005  # of a score, and of a box's sides as a share of the image's longer side


class Agreement(NamedTuple):
    boxes: int  # of predict
    matched: int  # those that the file has too
    share: float  # the matched boxes' share of the scores of both sides, so that a confident box counts most
    max_difference: float  # among the matched boxes


def compare_with_predict(session: Any, detector: ImageDetector, rgb: np.ndarray) -> Agreement:
    """`session` is the file's, in ONNX Runtime. Boxes are paired one to one, in any order."""
    boxes, labels, scores = session.run(None, {"image": as_input(rgb)})
    found = np.c_[boxes / max(rgb.shape), labels, scores][scores != 0]
    rows = [[*x["box"], detector.classes.index(x["label"]), x["score"]] for x in detector(rgb, threshold=0)]
    wanted = np.reshape(rows, (-1, 6)) / ([max(rgb.shape)] * 4 + [1, 1])
    gaps = np.abs(wanted[:, None] - found).max(-1)
    pairs = np.stack(linear_sum_assignment(np.where(gaps <= _TOLERANCE, gaps, 1)))
    ours, theirs = pairs[:, gaps[tuple(pairs)] <= _TOLERANCE]
    total = wanted[:, 5].sum() + np.abs(found[:, 5]).sum()
    share = (wanted[ours, 5].sum() + found[theirs, 5].sum()) / total if total else 1.0
    return Agreement(len(wanted), len(ours), float(share), float(gaps[ours, theirs].max(initial=0)))
