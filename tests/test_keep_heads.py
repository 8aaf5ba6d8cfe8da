from pathlib import Path

import cv2
import torch
from helpers import write_coco
from mmengine.registry import MODELS, init_default_scope

from vit_backbone import config_path
from vit_backbone.engine.configs import load_config
from vit_backbone.vit.weights.sources import read_checkpoint

# A detector whose backbone is the branch's own ResNet, with caffe's input: its fine maps fit exactly.
CONFIG = f"""
_base_ = {config_path("bccd/faster-rcnn_r50.py")!r}
model = dict(
    data_preprocessor=dict(mean=[103.53, 116.28, 123.675], std=[57.375, 57.12, 58.395], bgr_to_rgb=False),
    backbone=dict(depth=18, init_cfg=None),
    neck=dict(in_channels=[64, 128, 256, 512]),
    roi_head=dict(bbox_head=dict(fc_out_channels=8)),
    train_cfg=dict(rcnn=dict(sampler=dict(num=8))),
)
train_dataloader = dict(dataset=dict(pipeline=[s for s in _base_.train_pipeline if s["type"] != "Resize"]))
val_cfg = val_dataloader = val_evaluator = param_scheduler = None
train_cfg = dict(max_iters=1)
optim_wrapper = dict(optimizer=dict(lr=1e-9))
default_hooks = dict(checkpoint=dict(save_optimizer=False))
load_from = "old.pth"
"""


def test_a_trained_detector_keeps_its_neck_and_heads(cli, tmp_path, tiny_weights):
    Path("old.py").write_text(CONFIG)
    swap = ["swap", "old.py", "-o", "vit.py", "--weights", tiny_weights, "--keep-heads"]
    assert "old.pth is neither a file" in cli(*swap, fails=True)
    init_default_scope("mmdet")
    old = MODELS.build(load_config("old.py").model)
    old.backbone.load_state_dict(read_checkpoint("timm/resnet18.a1_in1k").state, strict=False)
    old.backbone.conv1.weight.data = old.backbone.conv1.weight.flip(1)
    torch.save({"state_dict": old.state_dict()}, "old.pth")
    cli(*swap)
    run = ["train", "vit.py", "--data", write_coco(tmp_path / "coco", 6), "--work-dir", "run"]
    cli(*run)

    log, state = next(Path("run").glob("*/*.log")).read_text(), torch.load("run/iter_1.pth")["state_dict"]
    assert "neck (16 tensors), rpn_head (6 tensors), roi_head (4 tensors)" in log
    assert "another number of classes?): roi_head.bbox_head.fc_cls.bias, " in log
    for key in ("neck.fpn_convs.0.conv.weight", "roi_head.bbox_head.shared_fcs.1.weight"):
        torch.testing.assert_close(state[key], old.state_dict()[key])
    new = MODELS.build(load_config("vit.py").model).backbone.eval()
    assert new.blocks == (0, 1)
    new.load_state_dict(
        {k.removeprefix("backbone."): v for k, v in state.items() if k.startswith("backbone.")}
    )
    batch = {"inputs": [torch.from_numpy(cv2.imread("coco/val2017/0.png")).permute(2, 0, 1)]}
    bgr = old.data_preprocessor(batch | {"data_samples": None})["inputs"]
    found, wanted = new(bgr.flip(1))[0], old.backbone(bgr)[0]
    assert (found - wanted).std() < 0.1 * wanted.std()

    Path("old.pth").unlink()  # a resumed run must not go back to it
    assert cli(*run, "--resume", "--cfg-options", "train_cfg.max_iters=2")["iterations"] == 2
    torch.save({key: value for key, value in old.state_dict().items() if "layer4" not in key}, "old.pth")
    assert "lacks the old backbone's backbone.layer4" in cli(*run[:-1], "other", fails=True)
