"""The planner's dataset and metric, for mmengine."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmengine.registry import DATASETS, METRICS

from ..datasets.drives import Drive, RecentFrames, plannable, read_drive
from ..errors import InputError
from ..evaluation.planning import constant_velocity, score_plans
from ..models.fusion.navigation import COMMANDS
from .frame_dataset import open_or_generate


@DATASETS.register_module()
class DriveDataset(torch.utils.data.Dataset):
    """The frames of a source whose last half second and next three seconds are known."""

    def __init__(
        self,
        path: str,
        split: str | None = None,
        box_layout: str | None = None,
        generate: dict[str, Any] | None = None,
        junction_repeats: int = 1,
    ) -> None:
        self.frames, _ = open_or_generate(path, split, box_layout, generate)
        self.indices = plannable(self.frames)
        self.metainfo = {"commands": COMMANDS}
        self._recent = RecentFrames(self.frames)
        self._drives: dict[int, Drive] = {}
        if not self.indices:
            raise InputError(
                f"{path} has no scene with ego poses for 3.5 seconds on end, which planning needs. "
                "Frames may come at any rate, up to 2 seconds apart. "
                "For generated scenes, use `vit-backbone scenes --frames 10`."
            )
        print_log(f"{path} {split or ''}: {len(self)} of {len(self.frames)} frames can be planned", "current")
        if junction_repeats > 1:
            self.indices += [i for i in self.indices if self._drive(i).at_junction] * (junction_repeats - 1)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, item: int) -> dict[str, Any]:
        index = self.indices[item]
        return {"frame": self.frames[index].load(), "drive": self._drive(index)}

    def _drive(self, index: int) -> Drive:
        if index not in self._drives:
            self._drives[index] = read_drive(self._recent, index)
        return self._drives[index]


@METRICS.register_module()
class PlanningMetric(BaseMetric):
    """The planner's scores, and beside them those of a car that keeps its velocity."""

    default_prefix = "plan"

    def process(self, data_batch: dict[str, Any], data_samples: Sequence[dict]) -> None:
        self.results += [(drive, sample["plans"]) for drive, sample in zip(data_batch["drive"], data_samples)]

    def compute_metrics(self, results: list[tuple]) -> dict[str, float]:
        drives, plans = zip(*results)
        baseline = score_plans(drives, [constant_velocity(drive) for drive in drives])
        return score_plans(drives, plans) | {
            f"constant_velocity_{key}": value
            for key, value in baseline.items()
            if "L2" in key or "collision" in key
        }
