"""`swap` on other backbones, on pure-Python configs, and in mmsegmentation and mmdet3d."""

from pathlib import Path

import pytest
import torch
from helpers import write_coco
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, init_default_scope

from tools.sweep.trials import BRANCH_ALONE, PASS, shrink, trial
from vit_backbone import InputError
from vit_backbone.engine.configs import load_config

PLUGIN = """
import torch
from mmengine.registry import MODELS

@MODELS.register_module(force=True)
class TwoMaps(torch.nn.Module):
    def __init__(self, stride=16, single=False):
        super().__init__()
        self.conv, self.single = torch.nn.Conv2d(3, 24, stride, stride), single

    def forward(self, x):
        x = self.conv(x)
        return x if self.single else [x, x.repeat(1, 2, 1, 1)[..., ::2, ::2]]
"""


@pytest.mark.parametrize(
    "name, channels, strides",
    [
        ("swin/retinanet_swin-t-p4-w7_fpn_1x_coco.py", (192, 384, 768), (8, 16, 32)),
        ("rtmdet/rtmdet_tiny_8xb32-300e_coco.py", (96, 192, 384), (8, 16, 32)),
        ("yolo/yolov3_mobilenetv2_8xb24-320-300e_coco.py", (32, 96, 320), (8, 16, 32)),
    ],
)
def test_other_backbones_of_mmdet(swapped, name, channels, strides):
    backbone = swapped(f"mmdet::{name}").model.backbone
    assert (backbone.out_channels, backbone.out_strides) == (channels, strides)


def test_a_users_own_backbone(swapped, tmp_path, monkeypatch):
    def swap(fields=""):
        text = f"model = dict(backbone=dict(_delete_=True, type='TwoMaps', {fields}))\n"
        return swapped(
            "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py",
            text + "custom_imports = dict(imports='two_maps')",
        )

    with pytest.raises(InputError, match="TwoMaps does not run.*Importing two_maps failed.*PYTHONPATH"):
        swap()
    (tmp_path / "two_maps.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    backbone = swap().model.backbone
    assert (backbone.out_channels, backbone.out_strides) == ((24, 48), (16, 32))
    for fields, message in (("stride=12", "powers of two"), ("single=True", "a list of maps")):
        with pytest.raises(InputError, match=message):
            swap(fields)


def test_a_resnet_swaps_without_its_library(swapped):
    entry = "model = dict(backbone=dict(_delete_=True, type='absent.ResNet', depth=34, out_indices=(2, 3)))"
    backbone = swapped("mmdet::retinanet/retinanet_r18_fpn_1x_coco.py", entry).model.backbone
    assert (backbone.out_channels, backbone.out_strides) == ((256, 512), (16, 32))


def test_a_pure_python_config_swaps_and_trains(cli, tmp_path, tiny_weights):
    Path("pure.py").write_text(Path(__file__).with_name("pure_python_config.txt").read_text())
    cli("swap", "pure.py", "-o", "vit.py", "--weights", tiny_weights)
    Path("pure.py").unlink()
    assert (
        cli("train", "vit.py", "--data", write_coco(tmp_path / "coco", 2), "--work-dir", "run")["iterations"]
        == 2
    )
    assert "coco/bbox_mAP" in cli("test", "run/vit.py", "run/iter_2.pth")


def test_a_dilated_segmenter_with_an_auxiliary_head(oracle, swapped, cli):
    oracle("mmseg")
    cfg = swapped("mmseg::pspnet/pspnet_r18-d8_4xb2-80k_cityscapes-512x1024.py")
    assert cfg.model.pretrained is None and cfg.model.backbone.out_strides == (4, 8, 8, 8)
    assert cfg.param_scheduler[-1].eta_min == 0
    assert trial(shrink(cfg.model), cfg.optim_wrapper, "mmseg") == PASS
    assert "without --data" in cli("train", cfg.filename, "--data", ".", fails=True)


def rates(model, cfg):
    groups = build_optim_wrapper(model, cfg.optim_wrapper).optimizer.param_groups
    by_id = {id(parameter): group["lr"] for group in groups for parameter in group["params"]}
    return {name: by_id[id(p)] for name, p in model.named_parameters() if p.requires_grad}


def test_mvxnet_keeps_its_lidar_branch_and_its_rate(oracle, swapped):
    oracle("mmdet3d")
    name = "mmdet3d::mvxnet/mvxnet_fpn_dv_second_secfpn_8xb2-80e_kitti-3d-3class.py"
    cfg = swapped(name)
    assert cfg.model.pts_backbone == load_config(name).model.pts_backbone and cfg.load_from is None
    assert trial(cfg.model, None, "mmdet3d") == BRANCH_ALONE
    found = rates(MODELS.build(cfg.model), cfg)
    assert {rate for key, rate in found.items() if key.startswith("pts_")} == {0.003}
    assert max(rate for key, rate in found.items() if key.startswith("img_backbone.vit")) <= 1e-4
    assert max(rate for key, rate in found.items() if key.startswith("img_backbone")) <= 4e-4


@pytest.mark.parametrize(
    "loader, loads_rgb", [("BEVLoadMultiViewImageFromFiles", True), ("LoadMultiViewImageFromFiles", False)]
)
def test_six_cameras_reach_the_vit_as_rgb(oracle, swapped, tmp_path, loader, loads_rgb):
    """BEVFusion's loader gives RGB, and PETR's BGR. Their projects are not part of mmdet3d's package."""
    oracle("mmdet3d")
    order = slice(None, None, 1 if loads_rgb else -1)
    mean, std = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
    (tmp_path / "project.py").write_text(f"""
default_scope = "mmdet3d"
model = dict(
    type="MVXTwoStageDetector",
    data_preprocessor=dict(type="Det3DDataPreprocessor", mean={mean[order]}, std={std[order]}),
    img_backbone=dict(type="mmdet.SwinTransformer", embed_dims=24, depths=[1] * 4, out_indices=[1, 2, 3]),
)
train_dataloader = dict(dataset=dict(pipeline=[dict(type={loader!r})]))
paramwise = dict(custom_keys=dict(img_backbone=dict(lr_mult=0.1)))
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=2e-4), paramwise_cfg=paramwise)
param_scheduler = [
    dict(type="CosineAnnealingLR", eta_min=2e-3), dict(type="CosineAnnealingMomentum", eta_min=0.9)
]
""")
    cfg = swapped(str(tmp_path / "project.py"))
    assert cfg.model.img_backbone.out_channels == (48, 96, 192)
    assert cfg.param_scheduler[-1] == dict(type="CosineAnnealingMomentum", eta_min=0.9)
    init_default_scope("mmdet3d")
    model, red = MODELS.build(cfg.model), torch.tensor([255.0, 0, 0])
    loaded = (red if loads_rgb else red.flip(0))[:, None, None].expand(6, 3, 32, 32)
    images = model.data_preprocessor({"inputs": {"img": [loaded]}, "data_samples": None})["inputs"]["imgs"]
    torch.testing.assert_close(images[0, 5, :, 0, 0], (red - torch.tensor(mean)) / torch.tensor(std))
    found = rates(model, cfg)  # the schedule peaks at ten times these
    assert found["img_backbone.conv_branch.layer2.0.conv1.weight"] == pytest.approx(2e-5)
    assert found["img_backbone.vit.norm.weight"] == pytest.approx(1e-6)


def test_custom_keys_for_the_old_backbone_go(swapped):
    keys = dict(absolute_pos_embed=dict(lr_mult=0.1), head=dict(lr_mult=10), pts_backbone=dict(lr_mult=2))
    entry = f"optim_wrapper = dict(paramwise_cfg=dict(custom_keys={keys}))"
    cfg = swapped("mmdet::retinanet/retinanet_r18_fpn_1x_coco.py", entry)
    assert list(cfg.optim_wrapper.paramwise_cfg.custom_keys) == ["head", "pts_backbone"]
