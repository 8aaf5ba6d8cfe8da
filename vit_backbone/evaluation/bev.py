"""nuScenes scores, and the IoU of the vehicle map."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmengine.registry import METRICS

from ..datasets.results_file import to_results, with_attributes
from ..errors import InputError
from ..files import write_json
from ..geometry.frame import Frame
from ..models.bev.grid import BEVGrid
from ..models.bev.vehicle_head import vehicle_mask
from .nuscenes import Truth, expected, score


def _vehicle_overlap(frame: Frame, found: np.ndarray, grid: BEVGrid) -> tuple[int, int]:
    """The cells in both maps and in either, without those of unseen vehicles and ignored boxes."""
    seen, ignored = expected(frame), frame.ignored_boxes
    real = vehicle_mask(frame.annotations[seen], grid)
    as_vehicles = replace(ignored, labels=np.full(len(ignored), "car"))
    unscored = vehicle_mask(frame.annotations[~seen], grid) | vehicle_mask(as_vehicles, grid)
    return (real & found).sum(), (real | (found & ~unscored)).sum()


@METRICS.register_module()
class BEVMetric(BaseMetric):
    """nuScenes' scores. With `results_file`, also writes the official JSON.

    `max_range` scores every class within that many metres, in place of nuScenes' 30, 40 or 50.
    """

    default_prefix = "bev"

    def __init__(
        self, results_file: str | None = None, max_range: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if max_range is not None and not (isinstance(max_range, int | float) and max_range > 0):
            raise InputError(f"max_range must be a positive number of metres, not {max_range!r}.")
        self.results_file, self.max_range = results_file, max_range

    def process(self, data_batch: dict[str, Any], data_samples: Sequence[dict]) -> None:
        for frame, sample in zip(data_batch["frame"], data_samples):
            boxes, vehicles, grid = sample["boxes"], sample["vehicles"], sample["grid"]
            world = np.eye(4) if frame.world_from_ego is None else frame.world_from_ego
            overlap = None if vehicles is None else _vehicle_overlap(frame, vehicles > 0.5, grid)
            self.results.append((frame.token, Truth.of(frame), with_attributes(boxes.moved(world)), overlap))

    def compute_metrics(self, results: list[tuple]) -> dict[str, float]:
        tokens, truths, found, overlaps = zip(*results)
        if len(set(tokens)) < len(tokens):
            raise InputError("Two frames have the same token, so they cannot be scored. Make tokens unique.")
        if self.results_file:
            write_json(self.results_file, to_results(dict(zip(tokens, found))), indent=None)
        classes = self.dataset_meta["classes"]
        scores = score(dict(zip(tokens, truths)), dict(zip(tokens, found)), classes, self.max_range)
        if not scores.present:
            print_log("These frames have no annotations to score against.", "current")
            return {}
        if all((truth.boxes.attributes == "").all() for truth in truths):
            print_log("These annotations have no attributes, so mAAE is 1 and lowers NDS.", "current")
        metrics = scores.summary() | {
            f"{k}_present": v for k, v in scores.summary(scores.present).items() if k in ("mAP", "NDS")
        }
        metrics |= {f"AP_{name}": scores.per_class[name]["AP"] for name in scores.present}
        for name in scores.present:
            velocities = (truth.boxes.values[truth.boxes.labels == name, 7] for truth in truths)
            keys = ("AOE", "AVE") if any(np.isfinite(speeds).any() for speeds in velocities) else ("AOE",)
            metrics |= {
                f"{key}_{name}": value for key, value in scores.per_class[name].items() if key in keys
            }
        if overlaps[0] is not None:
            both, either = np.sum(overlaps, 0)
            metrics["vehicle_IoU"] = float(both / max(either, 1))
        return metrics
