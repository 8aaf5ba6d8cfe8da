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


def auc_within_frames(scores: np.ndarray, truth: np.ndarray) -> float:
    """For [frames, routes], over pairs from one frame. Seeing that a street is busy earns nothing here."""
    pairs = truth[:, :, None] & ~truth[:, None]
    return _mean((np.sign(scores[:, :, None] - scores[:, None])[pairs] + 1) / 2)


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
    scores = {
        "": blocked[..., column],
        "_blank_images": blank[..., column],
        # Routes are answered one by one, so this is what the model says when given the frame's next route.
        "_shuffled_routes": np.roll(blocked[..., column], 1, axis=1),
    }
    return {
        "routes": free.size,
        "blocked_routes": int(truth.sum()),
        **{f"AUC{name}": auc(own, truth) for name, own in scores.items()},
        **{f"frame_AUC{name}": auc_within_frames(own, truth) for name, own in scores.items()},
        "stops_in_time": _mean((stop <= free)[truth]),
        "metres_early": _mean((free - stop)[truth & (stop <= free)]),
        "clear_route_driven": _mean(stop[is_clear] / (POINTS * SPACING)),
    }


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else float("nan")
