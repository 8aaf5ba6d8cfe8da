"""A trained config and checkpoint as a model ready to predict."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope

from ..bev.model import BEVModel
from ..errors import InputError
from ..fusion.planner import Planner
from ..models.classifier import Classifier
from ..weights.sources import load_checkpoint_meta
from .configs import require_mmdet, walk
from .running import FRAME_MODELS, load_strictly


def load_frame_model(cfg: Config, checkpoint: str) -> BEVModel | Planner:
    wrapper = MODELS.build({**cfg.model, "feature_cache": None})
    load_strictly(wrapper, checkpoint)
    return getattr(wrapper, FRAME_MODELS[cfg.model.type]).eval()


def load_classifier(cfg: Config, checkpoint: str) -> Classifier:
    classes = load_checkpoint_meta(Path(checkpoint)).get("dataset_meta", {}).get("classes")
    wrapper = MODELS.build({**cfg.model, "classes": classes or cfg.model.classes or ()})
    load_strictly(wrapper, checkpoint)
    return wrapper.classifier.eval()


class ImageDetector:
    """An mmdet detector on RGB arrays."""

    def __init__(self, cfg: Config, checkpoint: str, device: str) -> None:
        require_mmdet()
        init_default_scope(cfg.get("default_scope") or "mmdet")
        self.model = revert_sync_batchnorm(MODELS.build(cfg.model))
        self.classes = load_strictly(self.model, checkpoint).get("dataset_meta", {}).get("classes")
        if not self.classes:
            raise InputError(f"{checkpoint} does not list its classes. Use one that training wrote.")
        self.model.to(device).eval()
        steps = next(node["pipeline"] for _, node in walk(cfg.test_dataloader) if "pipeline" in node)
        self.pipeline = Compose([step for step in steps if "Load" not in step["type"]])

    @torch.no_grad()
    def __call__(self, rgb: np.ndarray, path: Path, threshold: float) -> list[dict[str, Any]]:
        shape = rgb.shape[:2]
        loaded = {"img": rgb[..., ::-1].copy(), "img_path": str(path), "ori_shape": shape, "img_shape": shape}
        item = self.pipeline(loaded | {"img_id": 0, "instances": []})
        found = self.model.test_step({key: [value] for key, value in item.items()})[0].pred_instances
        return [
            {"label": self.classes[label], "score": score, "box": box}
            for box, label, score in zip(found.bboxes.tolist(), found.labels.tolist(), found.scores.tolist())
            if score >= threshold
        ]
