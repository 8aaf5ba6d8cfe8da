"""Scores of answers about routes."""

import numpy as np
from scipy.stats import rankdata

from ..models.vlm.routes import POINTS, SPACING, STEP

WITHIN = 20.0  # metres


def auc(scores: np.ndarray, truth: np.ndarray) -> float:
    """The chance that a true case scores above a false one; NaN without both. A tie counts half."""
    true, false = int(truth.sum()), int((~truth).sum())
    wins = rankdata(scores.ravel())[truth.ravel()].sum() - true * (true + 1) / 2
    return float(wins / (true * false)) if true and false else float("nan")


def score_routes(
    free: np.ndarray, blocked: np.ndarray, blank: np.ndarray, stop: np.ndarray
) -> dict[str, float]:
    """Each argument starts with [frames, routes].

    Args:
        free: The true metres to the first obstacle, or infinity.
        blocked: As in `RouteAnswers`.
        blank: The same, from grey images.
        stop: As in `RouteAnswers`.
    """
    truth, column, is_clear = free < WITHIN, round(WITHIN / STEP) - 1, np.isinf(free)
    return {
        "routes": free.size,
        "blocked_routes": int(truth.sum()),
        "AUC": auc(blocked[..., column], truth),
        "AUC_blank_images": auc(blank[..., column], truth),
        # Routes are answered one by one, so this is what the model says when given the frame's next route.
        "AUC_shuffled_routes": auc(np.roll(blocked[..., column], 1, axis=1), truth),
        "stops_in_time": _mean((stop <= free)[truth]),
        "metres_early": _mean((free - stop)[truth & (stop <= free)]),
        "clear_route_driven": _mean(stop[is_clear] / (POINTS * SPACING)),
    }


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else float("nan")
