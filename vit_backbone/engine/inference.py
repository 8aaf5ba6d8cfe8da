"""A trained config and checkpoint as a model ready to predict."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope, init_default_scope
from torch import nn

from ..errors import InputError
from ..formats.checkpoint import Checkpoint
from ..models.architecture import architecture_of
from ..models.backbones.features import ViTFeatures
from ..models.backbones.normalisation import check_preprocessors
from ..models.backbones.vit_backbone import ViTBackbone
from ..models.classifier import Classifier
from .configs import kind, require_mmdet, walk
from .loading import load_strictly


def load_frame_model(cfg: Config, checkpoint: Checkpoint) -> Any:
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
        model = MODELS.build({**cfg.model, "feature_cache": None})
    load_strictly(model, checkpoint)
    return model.eval()


def frame_model_input(cfg: Config) -> tuple[ViTFeatures, str, tuple[int, int]]:
    """A BEV or planning config's backbone, the name of its weights, and the size that it fits images to."""
    model = architecture_of(cfg.model)
    if (
        kind(model) not in ("BEVDetector", "WaypointPlanner")
        or kind(model["backbone"]) != "ViTFeatures"
        or model["neck"]
    ):
        raise InputError(
            f"{cfg.filename} holds no BEV model or planner over ViTFeatures alone. Leave --config out."
        )
    return MODELS.build(model["backbone"]), str(model["backbone"]["pretrained"]), tuple(model["image_size"])


def load_classifier(cfg: Config, checkpoint: Checkpoint) -> Classifier:
    wrapper = MODELS.build({**cfg.model, "classes": checkpoint.classes or cfg.model.classes or ()})
    load_strictly(wrapper, checkpoint)
    return wrapper.classifier.eval()


def load_backbone_and_neck(
    cfg: Config, checkpoint: Checkpoint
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

    def __init__(self, cfg: Config, checkpoint: Checkpoint, device: str = "cpu") -> None:
        require_mmdet()
        init_default_scope(cfg.get("default_scope") or "mmdet")
        self.model = revert_sync_batchnorm(MODELS.build(cfg.model))
        check_preprocessors(self.model)
        load_strictly(self.model, checkpoint)
        self.classes = checkpoint.classes or []
        if not self.classes:
            raise InputError(f"{checkpoint.source} does not list its classes. Use one that training wrote.")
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
