"""nuScenes scores, and the IoU of the vehicle map."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mmengine.dist import get_rank
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmengine.registry import METRICS

from ..datasets.results_file import to_results, with_attributes
from ..errors import InputError
from ..files import write_json
from ..geometry.boxes import Boxes
from ..models.bev.grid import BEVGrid
from ..models.bev.records import THRESHOLD
from ..models.bev.vehicle_head import vehicle_mask
from .nuscenes import Truth, recall_and_precision, score

_NEAR = 30  # metres, within which recall and precision count


def _vehicle_overlap(truth: Truth, world: np.ndarray, found: np.ndarray, grid: BEVGrid) -> tuple[int, int]:
    """The cells in both maps and in either, without those of unseen vehicles and ignored boxes."""
    as_vehicles = replace(truth.ignored_boxes, labels=np.full(len(truth.ignored_boxes), "car"))
    real, unseen, ignored = (
        vehicle_mask(boxes.moved(world, inverse=True), grid)
        for boxes in (truth.boxes, truth.unseen, as_vehicles)
    )
    return (real & found).sum(), (real | (found & ~unseen & ~ignored)).sum()


def _target_boxes(targets: Any, sample: int, classes: Sequence[str]) -> Boxes:
    if not {"boxes", "labels"} <= set(targets or ()):
        raise InputError(
            "BEVMetric needs frames, or targets with boxes and labels. Give a metric of your own."
        )
    values, labels = (targets[key][sample].cpu().numpy() for key in ("boxes", "labels"))
    values = np.pad(values, ((0, 0), (0, 9 - values.shape[1])), constant_values=np.nan)
    return Boxes.of(values[labels >= 0], np.array(classes)[labels[labels >= 0]])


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
        for index, sample in enumerate(data_samples):
            boxes, vehicles, grid = sample["boxes"], sample["vehicles"], sample["grid"]
            classes = sample.get("classes") or self.dataset_meta["classes"]
            if "frame" in data_batch:
                frame = data_batch["frame"][index]
                token, truth = frame.token, Truth.of(frame)
                world = np.eye(4) if frame.world_from_ego is None else frame.world_from_ego
            else:
                token, world = f"{get_rank()}-{len(self.results)}", np.eye(4)
                truth = Truth(_target_boxes(data_batch.get("targets"), index, classes), np.zeros(2))
            overlap = None if vehicles is None else _vehicle_overlap(truth, world, vehicles > 0.5, grid)
            classes = classes if sample.get("finds_boxes", True) else ()
            self.results.append((token, truth, with_attributes(boxes.moved(world)), overlap, classes))

    def compute_metrics(self, results: list[tuple]) -> dict[str, float]:
        tokens, truths, found, overlaps, (classes, *_) = zip(*results)
        both, either = np.sum([overlap or (0, 0) for overlap in overlaps], 0)
        of_map = {} if overlaps[0] is None else {"vehicle_IoU": float(both / max(either, 1))}
        if not classes:
            return of_map
        if len(set(tokens)) < len(tokens):
            raise InputError("Two frames have the same token, so they cannot be scored. Make tokens unique.")
        if self.results_file:
            write_json(self.results_file, to_results(dict(zip(tokens, found))), indent=None)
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
            shares = recall_and_precision(truths, found, name, THRESHOLD, _NEAR)
            metrics[f"recall_{name}"], metrics[f"precision_{name}"] = shares
        return metrics | of_map
