"""Test-time augmentation for 2D detectors: each image is seen in several views, and the results merged."""

import copy
from typing import Any

import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.model import BaseTTAModel
from mmengine.registry import MODELS
from mmengine.runner import Runner
from mmengine.structures import InstanceData

from ..errors import InputError
from .configs import walk

_MERGING = {"nms": {"type": "nms", "iou_threshold": 0.5}, "max_per_img": 100}  # mmdet's defaults
_MASK_AXES = {"horizontal": [2], "vertical": [1], "diagonal": [1, 2]}


class MergedViews(BaseTTAModel):
    """Merges as mmdet's DetTTAModel does, and keeps the masks, which that refuses."""

    def __init__(self, module: torch.nn.Module, merging: dict[str, Any]) -> None:
        super().__init__(module)
        self.merging = merging

    def merge_preds(self, data_samples_list: list) -> list:
        from mmcv.ops import batched_nms

        for views in data_samples_list:
            found = InstanceData.cat([_unflipped(view) for view in views])
            if len(found):
                if not found.bboxes.any():
                    raise InputError("--tta merges by boxes, and this model predicts none. Leave it out.")
                rows, kept = batched_nms(found.bboxes, found.scores, found.labels, self.merging["nms"])
                found = found[kept]
                found.bboxes, found.scores = rows[:, :4], rows[:, 4]
            views[0].pred_instances = found[: self.merging["max_per_img"]]
        return [views[0] for views in data_samples_list]


def _unflipped(view: Any) -> InstanceData:
    from mmdet.structures.bbox import bbox_flip

    found = view.pred_instances
    if view.get("flip"):
        found.bboxes = bbox_flip(found.bboxes, view.ori_shape, view.flip_direction)
        if "masks" in found:
            found.masks = found.masks.flip(_MASK_AXES[view.flip_direction])
    return found


class _WrapModel(Hook):
    """Wraps the model last, so that the checkpoint and the other hooks see the plain one."""

    priority = "LOWEST"

    def __init__(self, wrapper: dict[str, Any]) -> None:
        self.wrapper = wrapper

    def before_test(self, runner: Runner) -> None:
        model = getattr(runner.model, "module", runner.model)
        if self.wrapper.get("type", "DetTTAModel") == "DetTTAModel":
            runner.model = MergedViews(model, _MERGING | dict(self.wrapper.get("tta_cfg") or {}))
        else:
            runner.model = MODELS.build({**self.wrapper, "module": model})


def use_augmented_views(cfg: Config) -> Hook:
    """Give the test set the config's `tta_pipeline`, or a mirrored view. Returns the hook that merges."""
    for _, dataset in walk(cfg.test_dataloader.dataset):
        if not dataset.get("pipeline"):
            continue
        load, *steps = dataset["pipeline"]
        needed = steps[-1].get("meta_keys", ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor"))
        # The mirror comes first: after padding, it would move the picture within its frame.
        mirror = [{"type": "RandomFlip", "prob": prob} for prob in (0.0, 1.0)]
        views = {"type": "TestTimeAug", "transforms": [mirror, *([step] for step in steps)]}
        dataset["pipeline"] = copy.deepcopy(cfg.get("tta_pipeline") or [load, views])
        for _, step in walk(dataset["pipeline"]):
            if str(step.get("type")).endswith("PackDetInputs"):
                keys = [*step.get("meta_keys", ()), *needed, "flip", "flip_direction"]
                step["meta_keys"] = tuple(dict.fromkeys(keys))
    return _WrapModel(cfg.get("tta_model") or {})
