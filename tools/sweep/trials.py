"""The trial of one config: build it and its optimiser, then a loss, a backward pass and a prediction."""

from collections.abc import Callable
from typing import Any

import torch
from mmengine.logging import MessageHub
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, init_default_scope

from vit_backbone.engine.configs import kind, locate_config, walk

from . import batches

PASS = "pass"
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
    if kind(model.get("data_preprocessor", {})) == "Det3DDataPreprocessor":
        _shrink_3d(model)
    return model


def _shrink_3d(model: dict) -> None:
    """Voxels four times as wide. No score threshold, or an untrained head would leave NMS nothing to do."""
    for path, node in walk(model):
        if "test_cfg" in path and "score_thr" in node:
            node["score_thr"] = 0
        if "voxel_size" in node:
            node["voxel_size"] = [4 * size for size in node["voxel_size"][:2]] + [*node["voxel_size"][2:]]
        for key, ground in (("n_voxels", (0, 1)), ("grid_size", (0, 1)), ("sparse_shape", (1, 2))):
            if key in node:
                node[key] = [count // 4 if axis in ground else count for axis, count in enumerate(node[key])]
    if model.get("coord_type") == "DEPTH":  # the indoor neck halves each side twice
        model["n_voxels"] = [12, 12, 8]


def trial(model: dict, optimiser: dict | None, scope: str) -> str:
    """Returns PASS, or raises."""
    init_default_scope(scope)
    MessageHub.get_current_instance().update_info_dict({"iter": 0, "epoch": 0, "max_iters": 10})
    torch.manual_seed(0)
    built, batch = _build(model, optimiser), _batch_for(model)
    loss = built.parse_losses(built(**built.data_preprocessor(batch(model), True), mode="loss"))[0]
    if not loss.isfinite():
        raise FloatingPointError("the loss is not finite")
    loss.backward()
    backbone = (
        "img_backbone" if "img_backbone" in model and not model.get("freeze_img_branch") else "backbone"
    )
    if not any(backbone in name and p.grad is not None for name, p in built.named_parameters()):
        raise RuntimeError("no gradient reached the backbone")
    built.eval()
    with torch.no_grad():
        built.test_step(batch(model))
    return PASS


def _batch_for(model: dict) -> Callable[[dict], dict[str, Any]]:
    preprocessor = kind(model.get("data_preprocessor", {}))
    if preprocessor == "Det3DDataPreprocessor":
        return batches.monocular_batch if "Mono3D" in kind(model) else batches.scene_batch
    return batches.segmentation_batch if preprocessor == "SegDataPreProcessor" else batches.detection_batch


def _build(model: dict, optimiser: dict | None) -> Any:
    built = revert_sync_batchnorm(MODELS.build(model))
    if "num_queries" in model or "DetectoRS" in str(model):  # they are not finite without it, and it is slow
        built.init_weights()
    if optimiser:
        build_optim_wrapper(built, optimiser)
    built.train()  # the distilling detectors return None from this
    return built
