"""The trial of one config: build it and its optimiser, then a loss, a backward pass and a prediction."""

from collections.abc import Callable
from typing import Any

import torch
from mmengine.logging import MessageHub
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, init_default_scope

from vit_backbone.engine.configs import kind, locate_config, walk
from vit_backbone.engine.ops import MissingOpError
from vit_backbone.engine.swap.model import find_slots

from . import batches

PASS, WITHOUT_PREDICTION, BRANCH_ALONE = "pass", "pass without prediction", "pass with the image branch alone"
_CUTS = {"max_per_img": 8, "nms_pre": 50, "nms_post": 8, "max_num": 8, "num_points": 64, "max_per_image": 8}


def shrink(model: dict) -> dict:
    """Less work, and no download. Models that then are the same share a trial."""
    for path, node in walk(model):
        if {"train_cfg", "test_cfg"} & set(path) and kind(model) != "QueryInst":  # it keeps every query
            node.update({key: value for key, value in _CUTS.items() if key in node})
            if "Sampler" in kind(node) and "num" in node:
                node["num"] = 16
        if kind(node) == "MMSyncBN":  # it needs a process group, and mmengine cannot revert it
            node["type"] = "BN"
        if kind(node) != "ViTBackbone" and path[-1:] != ("conv_branch",):
            node.update({key: None for key in ("init_cfg", "teacher_ckpt", "pretrained") if key in node})
        if isinstance(node.get("teacher_config"), str):
            root = locate_config("mmdet::_base_/default_runtime.py").parents[2]
            node["teacher_config"] = str(root / node["teacher_config"])
    if kind(model.get("data_preprocessor", {})) == "SegDataPreProcessor":
        model["data_preprocessor"].update(size=batches.SEGMENTATION_SIZE, size_divisor=None, test_cfg=None)
        model["test_cfg"] = {
            k: v for k, v in model.get("test_cfg", {}).items() if k not in ("crop_size", "stride")
        }
        model["test_cfg"]["mode"] = "whole"
        if "class_weight" not in repr(model):
            for _, node in walk(model):
                node.update({"num_classes": 3} if "num_classes" in node else {})
    return model


def trial(model: dict, optimiser: dict | None, scope: str) -> str:
    """Returns how much of the model could be tried. Raises if it fails."""
    init_default_scope(scope)
    MessageHub.get_current_instance().update_info_dict({"iter": 0, "epoch": 0, "max_iters": 10})
    torch.manual_seed(0)
    preprocessor = kind(model.get("data_preprocessor", {}))
    if preprocessor == "SegDataPreProcessor":
        return _whole(model, optimiser, batches.segmentation_batch)
    if scope != "mmdet3d" or preprocessor == "DetDataPreprocessor":
        return _whole(model, optimiser, batches.detection_batch)
    if "Mono3D" in kind(model):
        return _whole(model, optimiser, batches.monocular_batch, may_lack_ops=True)
    return _image_branch(model, optimiser)


def _build(model: dict, optimiser: dict | None) -> Any:
    built = revert_sync_batchnorm(MODELS.build(model))
    if "num_queries" in model or "DetectoRS" in str(model):  # they are not finite without it, and it is slow
        built.init_weights()
    if optimiser:
        build_optim_wrapper(built, optimiser)
    built.train()  # the distilling detectors return None from this
    return built


def _backward(loss: torch.Tensor, built: Any) -> None:
    if not loss.isfinite():
        raise FloatingPointError("the loss is not finite")
    loss.backward()
    if not any("backbone" in name and p.grad is not None for name, p in built.named_parameters()):
        raise RuntimeError("no gradient reached the backbone")


def _whole(model: dict, optimiser: dict | None, batch: Callable, may_lack_ops: bool = False) -> str:
    built = _build(model, optimiser)
    _backward(built.parse_losses(built(**built.data_preprocessor(batch(model), True), mode="loss"))[0], built)
    built.eval()
    try:
        with torch.no_grad():
            built.test_step(batch(model))
    except MissingOpError:
        if not may_lack_ops:
            raise
        return WITHOUT_PREDICTION
    return PASS


def _image_branch(model: dict, optimiser: dict | None) -> str:
    """For models whose voxels, point sampling or 3D overlaps need compiled ops."""
    built, key = _build(model, optimiser), find_slots({"model": model})[0].key
    backbone, neck = getattr(built, key), getattr(built, key.replace("backbone", "neck"))
    maps = neck(backbone.requires_grad_()(torch.randn(1, 3, 128, 128)))
    _backward(torch.stack([level.mean() for level in maps]).sum(), built)
    return BRANCH_ALONE
