"""nuScenes scores, and the IoU of the vehicle map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmengine.registry import METRICS

from ...bev.segmentation_head import vehicle_mask
from ...data.metric import Truth, score
from ...data.results import to_results, with_attributes
from ...errors import InputError
from ...files import write_json


@METRICS.register_module()
class BEVMetric(BaseMetric):
    """With `results_file`, also writes the official JSON."""

    default_prefix = "bev"

    def __init__(self, results_file: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.results_file = results_file

    def process(self, data_batch: dict[str, Any], data_samples: Sequence[dict]) -> None:
        for frame, sample in zip(data_batch["frame"], data_samples):
            boxes, vehicles, grid = sample["prediction"]
            world = np.eye(4) if frame.world_from_ego is None else frame.world_from_ego
            overlap = None
            if vehicles is not None:
                real, found = vehicle_mask(frame.annotations, grid), vehicles > 0.5
                overlap = (real & found).sum(), (real | found).sum()
            truth = Truth(frame.annotations.moved(world), world[:2, 3])
            self.results.append((frame.token, truth, with_attributes(boxes.moved(world)), overlap))

    def compute_metrics(self, results: list[tuple]) -> dict[str, float]:
        tokens, truths, found, overlaps = zip(*results)
        if len(set(tokens)) < len(tokens):
            raise InputError("Two frames have the same token, so they cannot be scored. Make tokens unique.")
        if self.results_file:
            write_json(self.results_file, to_results(dict(zip(tokens, found))), indent=None)
        scores = score(dict(zip(tokens, truths)), dict(zip(tokens, found)), self.dataset_meta["classes"])
        if not scores.present:
            print_log("These frames have no annotations to score against.", "current")
            return {}
        if all((truth.boxes.attributes == "").all() for truth in truths):
            print_log("These annotations have no attributes, so mAAE is 1 and lowers NDS.", "current")
        metrics = scores.summary() | {
            f"{k}_present": v for k, v in scores.summary(scores.present).items() if k in ("mAP", "NDS")
        }
        metrics |= {f"AP_{name}": scores.per_class[name]["AP"] for name in scores.present}
        if overlaps[0] is not None:
            both, either = np.sum(overlaps, 0)
            metrics["vehicle_IoU"] = float(both / max(either, 1))
        return metrics
