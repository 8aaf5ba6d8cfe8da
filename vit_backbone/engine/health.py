"""The OpenMMLab checks of `vit-backbone doctor`. Each returns what works, or raises."""

import torch
from mmengine.registry import MODELS, DefaultScope

from . import ops
from .configs import load_config

_SMALL = {"type": "ViTBackbone", "pretrained": None, "conv_branch": None, "vit": {"size": "tiny", "depth": 1}}


def registry() -> str:
    MODELS.build(_SMALL)(torch.ones(1, 3, 64, 64))
    return "ViTBackbone builds from the registry"


def mmcv_ops() -> str:
    from mmcv.ops import nms, roi_align

    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5]])
    kept = nms(boxes, torch.tensor([0.4, 0.9]), 0.5)[1].tolist()
    pooled = roi_align(torch.ones(1, 1, 8, 8), torch.tensor([[0.0, 1, 1, 5, 5]]), 2)
    if kept != [1] or not torch.allclose(pooled, torch.ones(())):
        raise RuntimeError("nms or roi_align gives a wrong result")
    return "no compiled ops; torch fallbacks are in use" if ops.active() else "compiled ops are in use"


@torch.no_grad()
def detector() -> str:
    cfg = load_config(
        "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", ["model.test_cfg.rpn.max_per_img=10"]
    )
    from mmdet.structures import DetDataSample

    with DefaultScope.overwrite_default_scope("mmdet"):
        model = MODELS.build({**cfg.model, "backbone": _SMALL}).eval()
    sample = DetDataSample(metainfo={"img_shape": (64, 64), "ori_shape": (64, 64), "scale_factor": (1, 1)})
    model.test_step({"inputs": [torch.zeros(3, 64, 64)], "data_samples": [sample]})
    return "Faster R-CNN with ViTBackbone builds and predicts"
