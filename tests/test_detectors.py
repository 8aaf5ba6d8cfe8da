"""Whole detectors through the commands, with a tiny ViT and small images."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import write_coco

from vit_backbone import ViT
from vit_backbone.engine.configs import load_config, walk
from vit_backbone.engine.swap import swap

FAMILIES = {
    "faster": "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    "mask": "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py",
    "cascade": "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py",
    "retinanet": "retinanet/retinanet_r50_fpn_1x_coco.py",
    "fcos": "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py",
    "atss": "atss/atss_r50_fpn_1x_coco.py",
    "detr": "detr/detr_r50_8xb2-150e_coco.py",
    "deformable-detr": "deformable_detr/deformable-detr_r50_16xb2-50e_coco.py",
    "dino": "dino/dino-4scale_r50_8xb2-12e_coco.py",
    "mask2former": "mask2former/mask2former_r50_8xb2-lsj-50e_coco.py",
}
FREEZE = ["default_hooks.freeze_vit.type=FreezeViTAtFirst"]
SMALLER = {
    "max_per_img": 8,
    "max_per_image": 8,
    "num_queries": 12,
    "num_points": 64,
    "num": 8,
    "num_dn_queries": 4,
}


def small_config(family, weights, folder):
    swap(f"mmdet::{FAMILIES[family]}", folder / "swapped.py", weights)
    cfg = load_config(str(folder / "swapped.py"))
    for _, node in walk(cfg.model):
        node.update({key: value for key, value in SMALLER.items() if node.get(key, 0) > value})
        node.update({"score_thr": 0.0} if "score_thr" in node else {})
    cfg.model.data_preprocessor.batch_augments = None
    masks = "mask" in family
    for split in ("train", "val", "test"):
        loader = cfg[f"{split}_dataloader"]
        loader.update(batch_size=2 if split == "train" else 1, num_workers=0, persistent_workers=False)
        loader.dataset.pipeline = [
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations", with_mask=masks),
            dict(type="Resize", scale=(128, 96)),
            dict(type="PackDetInputs"),
        ]
    cfg.train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=1, val_interval=5)
    cfg.default_hooks.checkpoint = dict(type="CheckpointHook", interval=1)
    cfg.dump(folder / "small.py")
    return folder / "small.py"


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_train_resume_and_evaluate(family, cli, tmp_path, tiny_weights):
    config = small_config(family, tiny_weights, tmp_path)
    run = ["--data", write_coco(tmp_path / "coco", 2), "--work-dir", "run"]
    assert cli("train", config, *run)["iterations"] == 1
    assert (
        cli("train", config, *run, "--resume", "--cfg-options", "train_cfg.max_epochs=2")["iterations"] == 2
    )
    assert "resumed epoch: 1, iter: 1" in "".join(log.read_text() for log in Path("run").glob("*/*.log"))
    assert ("coco/segm_mAP" if "mask" in family else "coco/bbox_mAP") in cli(
        "test", config, "run/epoch_2.pth", *run
    )
    trained, start = ViT.from_pretrained("run/epoch_2.pth"), ViT.from_pretrained(tiny_weights)
    assert 0 < (trained.blocks[1].fc1.weight - start.blocks[1].fc1.weight).abs().max() < 1e-2


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.slow
def test_the_vit_can_wait_for_the_heads_also_in_a_resumed_run(lora, cli, tmp_path, tiny_weights):
    config = small_config("retinanet", tiny_weights, tmp_path)
    run = ["train", config, "--data", write_coco(tmp_path / "coco", 2), "--work-dir", "run", "--resume"]
    run += ["--cfg-options", *FREEZE, "default_hooks.freeze_vit.steps=3", "param_scheduler=None"]
    run += ["train_cfg.val_interval=1"] + ["model.backbone.vit.lora.rank=2"] * lora
    cli(*run, "train_cfg.max_epochs=2")
    cli(*run, "train_cfg.max_epochs=4")
    states = [torch.load(f"run/epoch_{step}.pth")["state_dict"] for step in (1, 2, 3, 4)]

    def changes(part):
        keys = [key for key in states[0] if key.startswith(f"backbone.{part}.")]
        return [any(not torch.equal(a[key], b[key]) for key in keys) for a, b in zip(states, states[1:])]

    assert changes("vit") == [lora, lora, True] and changes("conv_branch") == [True] * 3


def test_predict_and_a_checkpoint_that_does_not_fit(cli, tmp_path, tiny_weights):
    config, coco = small_config("faster", tiny_weights, tmp_path), write_coco(tmp_path / "coco", 2)
    cli("train", config, "--data", coco, "--work-dir", "run")
    (coco / "val2017" / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    trained = ["--config", "run/small.py", "--checkpoint", "run/epoch_1.pth", "--threshold", 0]
    result = cli("predict", coco / "val2017", *trained, "-o", "out")
    assert len(result["images"]) == 2 and "cut.jpg" in result["skipped"][0]
    assert {box["label"] for box in result["images"][0]["boxes"]} <= {"red", "green"} and result["images"][0][
        "boxes"
    ]
    assert sorted(p.name for p in Path("out").iterdir()) == [
        "0.png.boxes.jpg",
        "1.png.boxes.jpg",
        "predictions.json",
    ]
    message = cli("predict", coco / "val2017", "--config", config, *trained[2:], fails=True)
    assert "does not fit" in message and "fc_cls" in message

    checkpoint = torch.load("run/epoch_1.pth")
    checkpoint["meta"]["config"] = "open('ran', 'w')"
    torch.save(checkpoint, "run/epoch_1.pth")
    assert "would run the code" in cli("train", "run/small.py", "--resume", fails=True)
    assert not Path("ran").exists()


def launch(*command):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    env = os.environ | {"PORT": port, "PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [str(part).replace("{port}", port) for part in command], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-1500:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.slow
def test_dist_train_with_two_gloo_processes(cli, tmp_path, tiny_weights):
    """RetinaNet's neck skips the finest map, which must not leave its level unused."""
    script = Path(__file__).parents[1] / "tools" / "dist_train.sh"
    run = ["--data", write_coco(tmp_path / "coco", 12), "--work-dir", tmp_path / "run"]
    options = ["--cfg-options", "model.backbone.frozen_blocks=1", "model.backbone.with_cp=True"]
    options += [*FREEZE, "default_hooks.freeze_vit.steps=2"]  # the ViT learns in the first and the third step
    log = launch("bash", script, small_config("retinanet", tiny_weights, tmp_path), 2, *run, *options)
    assert "Distributed training: True" in log
    checkpoint = torch.load(tmp_path / "run" / "epoch_1.pth")
    assert checkpoint["meta"]["iter"] == 3
    assert {int(state["step"]) for state in checkpoint["optimizer"]["state"].values()} == {2, 3}
    assert "coco/bbox_mAP" in cli("test", "run/small.py", "run/epoch_1.pth")


@pytest.mark.slow
def test_every_combination_under_distributed_data_parallel():
    script = Path(__file__).with_name("ddp_combinations.py")
    log = launch(
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        "--master_addr=127.0.0.1",
        "--master_port={port}",
        script,
    )
    assert log.count("in step") == 12
