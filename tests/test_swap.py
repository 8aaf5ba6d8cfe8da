import shutil
import sys
from pathlib import Path

import pytest
import torch
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, DefaultScope

from vit_backbone import InputError, config_path
from vit_backbone.engine.configs import load_config
from vit_backbone.engine.swap import swap

STOCK = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"


def test_the_stock_config(swapped, tiny_weights):
    cfg = swapped(STOCK)
    assert cfg.model.backbone == dict(type="ViTBackbone", pretrained=tiny_weights)
    assert cfg.optim_wrapper.optimizer.type == "AdamW" and "momentum" not in cfg.optim_wrapper.optimizer
    assert cfg.optim_wrapper.constructor == "ViTLayerDecay"
    assert cfg.custom_imports.imports == ["vit_backbone.openmmlab"]
    assert cfg.model.neck == load_config(STOCK).model.neck
    assert "paramwise_cfg" not in cfg.optim_wrapper  # the recipe is the defaults
    assert cfg.default_hooks.keys() == load_config(STOCK).default_hooks.keys()


@pytest.mark.parametrize(
    "keys, name, share",
    [
        (dict(), "vit.blocks.1.qkv.weight", 0.025),
        (dict(frozen_blocks=0), "vit.blocks.0.qkv.weight", 0.02),
        (dict(), "conv_branch.layer2.0.conv1.weight", 1),
        (dict(conv_branch=None), "vit.blocks.1.qkv.weight", 0.25),
        (dict(vit=dict(lora={})), "vit.blocks.0.qkv.lora_B.default.weight", 1),
    ],
)
def test_the_rates_suit_the_backbone_also_if_it_is_edited_afterwards(swapped, keys, name, share):
    cfg = swapped(STOCK)
    backbone = MODELS.build(cfg.model.backbone | keys)
    groups = build_optim_wrapper(backbone, cfg.optim_wrapper).optimizer.param_groups
    rates = {id(parameter): group["lr"] for group in groups for parameter in group["params"]}
    assert rates[id(backbone.get_parameter(name))] == pytest.approx(share * 2e-4)


def test_a_batch_is_padded_with_what_the_vit_ignores(swapped):
    cfg = swapped(STOCK, "model = dict(data_preprocessor=dict(pad_value=114))")
    assert cfg.model.data_preprocessor.pad_value == 0


@pytest.mark.parametrize(
    "name", sorted(p.name for p in Path(config_path("compare/dino_r50.py")).parent.glob("*.py"))
)
def test_a_comparisons_head_scores_classes_as_its_loss_does(name):
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = MODELS.build(load_config(f"compare/{name}").model)
    head = getattr(model, "bbox_head", None) or model.rpn_head
    assert head.cls_out_channels == head.num_classes + (not head.loss_cls.use_sigmoid)


@pytest.mark.parametrize(
    "name, channels, strides",
    [
        ("retinanet/retinanet_r18_fpn_1x_coco.py", [64, 128, 256, 512], [4, 8, 16, 32]),
        ("detr/detr_r50_8xb2-150e_coco.py", [2048], [32]),
        ("gn+ws/faster-rcnn_r50_fpn_gn-ws-all_1x_coco.py", [256, 512, 1024, 2048], [4, 8, 16, 32]),
        ("faster_rcnn/faster-rcnn_r50-caffe-dc5_1x_coco.py", [2048], [16]),
        ("faster_rcnn/faster-rcnn_r50-caffe_c4-1x_coco.py", [1024], [16]),
    ],
)
def test_the_neck_gets_the_maps_it_had(swapped, name, channels, strides):
    maps = MODELS.build(swapped(f"mmdet::{name}").model.backbone)(torch.randn(1, 3, 64, 64))
    assert [(m.shape[1], 64 // m.shape[2]) for m in maps] == list(zip(channels, strides))


def test_caffe_normalisation_and_the_weights_own_statistics(swapped):
    model = swapped(
        "mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py", weights="google/vit-base-patch16-224"
    ).model
    assert model.data_preprocessor.bgr_to_rgb
    assert model.data_preprocessor.mean == model.data_preprocessor.std == [127.5] * 3


def test_resnet_weights_imports_schedule_and_work_dir(swapped):
    cfg = swapped(
        STOCK,
        "load_from = 'coco.pth'\nwork_dir = 'runs/{' + '{fileDirname}' + '}\"'\n"
        "custom_imports = dict(imports='json')\n"
        "model = dict(init_cfg=dict(type='Pretrained', checkpoint='coco.pth'))\n"
        "param_scheduler = [dict(type='CosineAnnealingLR', eta_min=0.002)]",
    )
    assert cfg.load_from is None and cfg.model.init_cfg is None
    assert cfg.work_dir == 'runs/{{fileDirname}}"_vit'
    assert cfg.custom_imports.imports == ["vit_backbone.openmmlab", "json"]
    assert cfg.param_scheduler[0].type == "LinearLR"
    assert cfg.param_scheduler[1] == dict(type="CosineAnnealingLR", eta_min_ratio=0.1)


def test_a_backbone_inside_a_wrapper(swapped):
    model = swapped("mmdet::soft_teacher/soft-teacher_faster-rcnn_r50-caffe_fpn_180k_semi-0.1-coco.py").model
    assert model.detector.backbone.type == "ViTBackbone"
    assert (
        model.data_preprocessor.data_preprocessor.bgr_to_rgb and model.detector.data_preprocessor.bgr_to_rgb
    )


@pytest.mark.parametrize(
    "base, extra, reason",
    [
        ("mmdet::detectors/detectors_htc-r50_1x_coco.py", None, "recursive pyramid"),
        ("bccd/faster-rcnn_vit-s.py", None, "ViTBackbone already"),
        ("mmdet::tridentnet/tridentnet_r50-caffe_1x_coco.py", None, "dilated branches"),
        (STOCK, "model = dict(backbone=dict(in_channels=4))", "4 channels"),
        (STOCK, "model = dict(data_preprocessor=dict(bgr_to_rgb=False))", "channel order"),
        (
            STOCK,
            "train_dataloader = dict(dataset=dict(pipeline=[dict(type='Normalize')]))",
            "in the pipeline",
        ),
        ("mmdet::no/such.py", None, "does not exist"),
    ],
)
def test_refusals_write_nothing(swapped, tmp_path, base, extra, reason):
    with pytest.raises(InputError, match=reason):
        swapped(base, extra)
    assert not (tmp_path / "out").exists()


def test_it_never_overwrites_its_input(tmp_path):
    shutil.copy(config_path("bccd/faster-rcnn_r50.py"), tmp_path / "mine.py")
    with pytest.raises(InputError, match="cannot replace"):
        swap(str(tmp_path / "mine.py"), tmp_path / "mine.py")


CONFIGS = Path(config_path("bccd/faster-rcnn_r50.py")).parents[1]


@pytest.mark.parametrize(
    "path",
    sorted([*CONFIGS.glob("bccd/*_vit-*.py"), *CONFIGS.glob("coco/*_vit-*.py")]),
    ids=lambda p: f"{p.parent.name}/{p.stem}",
)
@pytest.mark.slow
def test_shipped_vit_configs_are_what_swap_writes(swapped, path):
    shipped = load_config(str(path))
    written = swapped(
        f"{path.parent.name}/{path.stem.split('_vit')[0]}_r50.py", weights="facebook/dinov2-small"
    )
    assert (
        shipped.model.backbone.pop("pretrained")
        == "facebook/dinov2-" + {"s": "small", "b": "base"}[path.stem[-1]]
    )
    written.model.backbone.pop("pretrained")
    assert shipped.to_dict() == written.to_dict()


def test_it_replaces_only_its_own_output(tmp_path, tiny_weights):
    for _ in range(2):
        swap(STOCK, tmp_path / "vit.py", tiny_weights)
    assert [path.name for path in tmp_path.iterdir()] == ["vit.py"]
    (tmp_path / "vit.py").write_text(edited := (tmp_path / "vit.py").read_text() + "edit = 1\n")
    assert "kept as vit_earlier_1.py" in swap(STOCK, tmp_path / "vit.py", tiny_weights)[-1]
    assert (tmp_path / "vit_earlier_1.py").read_text() == edited
    (tmp_path / "vit.py").write_text("mine = 1")
    with pytest.raises(InputError, match="did not write it"):
        swap(STOCK, tmp_path / "vit.py", tiny_weights)


def test_a_frozen_resnet_gives_a_frozen_vit(swapped):
    backbone = swapped(STOCK, "model = dict(backbone=dict(frozen_stages=4))").model.backbone
    assert (backbone.frozen_blocks, backbone.conv_branch.frozen_stages) == (2, 4)


def test_without_the_branchs_weights_it_stops_unless_told_to_leave_it_out(
    tmp_path, tiny_weights, monkeypatch
):
    def unreachable(name):
        raise InputError(f"Cannot download {name}.")

    monkeypatch.setattr(sys.modules[swap.__module__], "hub_folder", unreachable)
    with pytest.raises(InputError, match="Cannot download timm/resnet18.*--no-conv-branch"):
        swap(STOCK, tmp_path / "vit.py", tiny_weights)
    assert not list(tmp_path.iterdir())
    swap(STOCK, tmp_path / "vit.py", tiny_weights, conv_branch=False)
    assert load_config(str(tmp_path / "vit.py")).model.backbone.conv_branch is None
