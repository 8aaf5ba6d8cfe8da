"""A trained config and checkpoint as a model ready to predict."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from torch import nn

from ..errors import InputError
from ..models.backbones.features import ViTFeatures
from ..models.backbones.vit_backbone import ViTBackbone
from ..models.bev.choice import AnyBEVModel
from ..models.bev.spec import BEVSpec
from ..models.classifier import Classifier
from ..models.fusion.planner import Planner, PlannerSpec
from ..vit.model import DEFAULT_WEIGHTS
from ..vit.weights.sources import load_checkpoint_meta
from .configs import kind, require_mmdet, walk
from .fine_tuning import use_trained_classes
from .loading import load_strictly, trained_classes


def load_frame_model(cfg: Config, checkpoint: str) -> AnyBEVModel | Planner:
    use_trained_classes(cfg, load_checkpoint_meta(Path(checkpoint)))
    wrapper = MODELS.build({**cfg.model, "feature_cache": None})
    load_strictly(wrapper, checkpoint)
    return next(part for part in wrapper.children() if isinstance(part, AnyBEVModel | Planner)).eval()


def frame_model_input(cfg: Config) -> tuple[ViTFeatures, str, tuple[int, int]]:
    """A BEV or planning config's backbone, the name of its weights, and the size that it fits images to."""
    backbone = cfg.model.get("backbone") or {}
    if kind(cfg.model) not in ("BEVDetector", "WaypointPlanner") or kind(backbone) != "ViTFeatures":
        raise InputError(
            f"{cfg.filename} holds no BEV model or planner over ViTFeatures. Leave --config out."
        )
    spec = BEVSpec if kind(cfg.model) == "BEVDetector" else PlannerSpec
    size = cfg.model.get("image_size", spec.image_size)
    return MODELS.build(backbone), str(backbone.get("pretrained", DEFAULT_WEIGHTS)), (size[0], size[1])


def load_classifier(cfg: Config, checkpoint: str) -> Classifier:
    classes = trained_classes(load_checkpoint_meta(Path(checkpoint)))
    wrapper = MODELS.build({**cfg.model, "classes": classes or cfg.model.classes or ()})
    load_strictly(wrapper, checkpoint)
    return wrapper.classifier.eval()


def load_backbone_and_neck(
    cfg: Config, checkpoint: str
) -> tuple[ViTBackbone, nn.Module | None, dict[str, Any]]:
    """Also returns the `mean` and `std` of the RGB input that they take, on a scale of 0 to 1."""
    init_default_scope(cfg.get("default_scope") or "mmdet")
    model = revert_sync_batchnorm(MODELS.build(cfg.model))
    prefix = "img_" if hasattr(model, "img_backbone") else ""
    if not isinstance(backbone := getattr(model, f"{prefix}backbone", None), ViTBackbone):
        raise InputError(f"model.{prefix}backbone is no ViTBackbone. Give the config that `swap` wrote.")
    load_strictly(model, checkpoint)
    preprocessor = cfg.model.get("data_preprocessor") or {}
    usual = {"mean": [0] * 3, "std": [1] * 3}
    about = {key: [value / 255 for value in preprocessor.get(key) or usual[key]] for key in usual}
    return backbone, getattr(model, f"{prefix}neck", None), about


class ImageDetector:
    """An mmdet detector on RGB arrays."""

    def __init__(self, cfg: Config, checkpoint: str, device: str = "cpu") -> None:
        require_mmdet()
        init_default_scope(cfg.get("default_scope") or "mmdet")
        self.model = revert_sync_batchnorm(MODELS.build(cfg.model))
        self.classes = trained_classes(load_strictly(self.model, checkpoint)) or []
        if not self.classes:
            raise InputError(f"{checkpoint} does not list its classes. Use one that training wrote.")
        self.model.to(device).eval()
        steps = next(node["pipeline"] for _, node in walk(cfg.test_dataloader) if "pipeline" in node)
        self.pipeline = Compose([step for step in steps if "Load" not in kind(step)])

    def to(self, device: str) -> "ImageDetector":
        self.model.to(device)
        return self

    @torch.no_grad()
    def __call__(self, rgb: np.ndarray, path: Path = Path(), threshold: float = 0.3) -> list[dict[str, Any]]:
        """Each object's `label`, `score` and `box`, and from a mask detector its `segmentation` as RLE."""
        shape = rgb.shape[:2]
        loaded = {"img": rgb[..., ::-1].copy(), "img_path": str(path), "ori_shape": shape, "img_shape": shape}
        item = self.pipeline(loaded | {"img_id": 0, "instances": []})
        found = self.model.test_step({key: [value] for key, value in item.items()})[0].pred_instances
        found = found[found.scores >= threshold]
        objects = [
            {"label": self.classes[label], "score": score, "box": box}
            for box, label, score in zip(found.bboxes.tolist(), found.labels.tolist(), found.scores.tolist())
        ]
        for item, mask in zip(objects, found.get("masks", ())):
            _add_mask(item, mask.cpu().numpy())
        return objects


def _add_mask(item: dict[str, Any], mask: np.ndarray) -> None:
    from pycocotools.mask import encode, toBbox

    rle = encode(np.asfortranarray(mask, np.uint8))
    item["segmentation"] = {"size": rle["size"], "counts": rle["counts"].decode()}
    if not any(item["box"]):  # SOLO predicts masks alone
        left, top, width, height = toBbox(rle).tolist()
        item["box"] = [left, top, left + width, top + height]
