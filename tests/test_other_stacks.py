"""`swap` on other backbones, on pure-Python configs, and in mmsegmentation and mmdet3d."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import unavailable
from helpers import write_coco
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, init_default_scope
from test_docs import blocks, commands

from tools.sweep.trials import PASS, shrink, trial
from vit_backbone import InputError
from vit_backbone.engine.configs import load_config

RETINANET = "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py"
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
            RETINANET,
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
    backbone = swapped(RETINANET, entry).model.backbone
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
    assert trial(shrink(cfg.model), None, "mmdet3d") == PASS
    found = rates(MODELS.build(cfg.model), cfg)
    assert {rate for key, rate in found.items() if key.startswith("pts_")} == {0.003}
    assert max(rate for key, rate in found.items() if key.startswith("img_backbone.vit")) <= 1e-4
    assert max(rate for key, rate in found.items() if key.startswith("img_backbone")) <= 4e-4


@pytest.mark.parametrize(
    "name",
    [
        "fcos3d/fcos3d_r101-caffe-dcn_fpn_head-gn_8xb2-1x_nus-mono3d.py",
        pytest.param("imvoxelnet/imvoxelnet_2xb4_sunrgbd-3d-10class.py", marks=pytest.mark.slow),
        pytest.param("imvotenet/imvotenet_stage2_8xb16_sunrgbd-3d.py", marks=pytest.mark.slow),
    ],
)
def test_camera_models_of_mmdet3d_run_whole_without_compiled_ops(oracle, swapped, name):
    oracle("mmdet3d")
    assert trial(shrink(swapped(f"mmdet3d::{name}").model), None, "mmdet3d") == PASS


@pytest.mark.slow
def test_petr_trains_on_a_real_frame_as_the_docs_say(oracle, data, cli, tiny_weights, monkeypatch):
    oracle("mmdet3d")
    if not os.environ.get("VIT_BACKBONE_TEST_PEERS"):
        unavailable("VIT_BACKBONE_TEST_PEERS does not name a folder that holds a checkout of mmdetection3d")
    Path("mmdetection3d").symlink_to(Path(os.environ["VIT_BACKBONE_TEST_PEERS"], "mmdetection3d"))
    Path("data").symlink_to(data)
    monkeypatch.syspath_prepend("mmdetection3d")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    page = "docs/reference/mmdet3d.md"
    Path("one_frame.py").write_text(blocks(page, "py")[0])
    swap, train = (
        line.split()[1:] for line in commands("".join(blocks(page, "shell"))) if "vit-backbone" in line
    )
    cli(*swap, "--weights", tiny_weights)
    head = "model.pts_bbox_head"
    smaller = [f"{head}.num_query=60", f"{head}.transformer.decoder.num_layers=1", "train_cfg.max_epochs=5"]
    run = Path(cli(*train, "--cfg-options", *smaller, "log_processor.window_size=4")["work_dir"])
    first, *_, last = map(json.loads, next(run.glob("*/vis_data/scalars.json")).read_text().splitlines())
    assert last["loss"] < 0.9 * first["loss"] and last["loss_bbox"] < first["loss_bbox"]


BGR_MEAN, RGB_MEAN, STD = [103.53, 116.28, 123.675], [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def in_pipelines(step, preprocessor="None", loader="LoadImageFromFile"):
    loaders = "".join(f"{name}_dataloader = " for name in ("train", "val", "test"))
    return (
        f"test_pipeline = [dict(type={loader!r}), {step!r}]\n"
        f"{loaders}dict(dataset=dict(pipeline=test_pipeline))\n"
        f"model = dict(data_preprocessor={preprocessor})"
    )


@pytest.mark.parametrize(
    "old, preprocessor",
    [
        (dict(mean=BGR_MEAN, std=[1, 1, 1], to_rgb=False), "dict(mean=[0, 0, 0], std=[1, 1, 1])"),
        (dict(mean=[127.5] * 3, std=[127.5] * 3), "dict(_delete_=True, type='DetDataPreprocessor')"),
    ],
)
def test_a_config_that_normalises_in_its_pipeline(swapped, old, preprocessor):
    from mmcv.transforms import Normalize

    cfg = swapped(RETINANET, in_pipelines(dict(type="Normalize", **old), preprocessor))
    init_default_scope("mmdet")
    wanted = (torch.tensor([255, 0, 0]) - torch.tensor(RGB_MEAN)) / torch.tensor(STD)
    for steps in (
        cfg.test_pipeline,
        cfg.train_dataloader.dataset.pipeline,
        cfg.val_dataloader.dataset.pipeline,
    ):
        red = np.tile(np.uint8([0, 0, 255]), (32, 32, 1))
        image = Normalize(**{k: v for k, v in steps[1].items() if k != "type"})({"img": red})["img"]
        batch = {"inputs": [torch.from_numpy(image).permute(2, 0, 1)], "data_samples": None}
        torch.testing.assert_close(
            MODELS.build(cfg.model.data_preprocessor)(batch)["inputs"][0, :, 0, 0], wanted
        )


def test_the_steps_of_bevformer_and_of_bevfusion(swapped):
    step = dict(type="NormalizeMultiviewImage", mean=BGR_MEAN, std=[1.0] * 3, to_rgb=False)
    found = swapped(RETINANET, in_pipelines(step)).test_dataloader.dataset.pipeline[1]
    assert found == step | dict(mean=RGB_MEAN, std=STD, to_rgb=True)
    with pytest.raises(InputError, match="channel order is unclear"):
        swapped(RETINANET, in_pipelines(step | dict(mean=RGB_MEAN)))
    step = dict(type="ImageNormalize", mean=[0.5] * 3, std=[0.5] * 3)  # it takes RGB from 0 to 1
    found = swapped(RETINANET, in_pipelines(step, loader="BEVLoadMultiViewImageFromFiles")).test_pipeline[1]
    assert found == step | dict(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
    with pytest.raises(InputError, match="has no to_rgb"):
        swapped(RETINANET, in_pipelines(step))


@pytest.mark.parametrize(
    "loader, loads_rgb", [("BEVLoadMultiViewImageFromFiles", True), ("LoadMultiViewImageFromFiles", False)]
)
def test_six_cameras_reach_the_vit_as_rgb(oracle, swapped, tmp_path, loader, loads_rgb):
    """BEVFusion's loader gives RGB, and PETR's BGR. Their projects are not part of mmdet3d's package."""
    oracle("mmdet3d")
    order = slice(None, None, 1 if loads_rgb else -1)
    mean, std = RGB_MEAN, STD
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
    cfg = swapped(RETINANET, entry)
    assert list(cfg.optim_wrapper.paramwise_cfg.custom_keys) == ["head", "pts_backbone"]
