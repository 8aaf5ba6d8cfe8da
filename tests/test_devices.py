"""Faults that only a GPU or a cluster shows. The GPU is emulated, and the machines are processes."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from emulated_gpu import EXIT_UNSUPPORTED
from helpers import BEV_VARIANTS, CONFIGS, write_classes, write_coco
from mmengine.model import BaseModel
from mmengine.optim import OptimWrapper
from test_detectors import small_config
from tiny_vlms import save_tiny_smolvlm

from vit_backbone.engine.devices import BFloat16OptimWrapper
from vit_backbone.openmmlab import ViTBackbone

ROOT = Path(__file__).parents[1]


def on_emulated_gpu(folder, *arguments):
    command = [sys.executable, ROOT / "tests/on_emulated_gpu.py", *arguments]
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(folder / "no-weights")}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode == EXIT_UNSUPPORTED:
        pytest.skip(f"No GPU can be emulated: {done.stdout.strip()}")
    assert done.returncode == 0, done.stdout[-1500:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.slow
def test_waits_launches_and_precision_on_a_gpu(tmp_path):
    """One test, because starting the emulator takes longer than any of the measurements."""
    on_emulated_gpu(tmp_path, "results.json")
    results = json.loads((tmp_path / "results.json").read_text())
    for name in BEV_VARIANTS:
        one, four = results[f"{name} 1"], results[f"{name} 4"]
        assert 1 <= four["waits"] <= 3, four
        assert 100 < four["launches"] <= 1.25 * one["launches"] and results[f"{name} error"] < 1e-4
    allowed = {"planner": 0, "cached features": 0, "classifier": 0, "padded batch": 1, "plain tensors": 4}
    allowed["deformable attention"] = 1  # an assertion in mmcv's module
    for name, waits in allowed.items():
        assert results[name]["launches"] and results[name]["waits"] <= waits, (name, results[name])
    assert all("/tensors.py" in place for place in results["float64"])  # `upload` narrows it for MPS
    assert results["step counts"] == ["cpu 8"]
    assert not [place for place in results["resumed"]["where"] if "adam" in place]
    for op in ("deformable attention", "DeformConv2dPack", "ModulatedDeformConv2dPack"):
        assert 0 < results[f"{op} error"] < 0.02, op


@pytest.mark.slow
def test_the_gpu_check_passes_without_a_network(tmp_path):
    vlm = save_tiny_smolvlm(tmp_path / "vlm")
    report = on_emulated_gpu(tmp_path, ROOT / "tools/check_gpu.py", "--quick", "--vlm", vlm)
    assert sum(line.startswith("ok  ") for line in report.splitlines()) == 7
    assert report.count("| 6 x 56x84 |") == 16 and report.count("| timm | ") == 2


@pytest.mark.slow
def test_validation_on_two_machines_that_share_no_folder(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    classes, machines = write_classes(tmp_path / "classes", 13), []
    (tmp_path / "scored.py").write_text(
        f"_base_ = {str(CONFIGS / 'classifier.py')!r}\n"
        "val_cfg, val_evaluator, train_cfg = dict(), dict(type='ClassAccuracy'), dict(val_interval=2)\n"
        "val_dataloader = dict(sampler=dict(type='DefaultSampler'))\n"
        "val_dataloader['dataset'] = dict(type='ClassFolders', split='val')"
    )
    for rank in range(2):
        (folder := tmp_path / f"machine{rank}").mkdir()
        group = dict(RANK=rank, LOCAL_RANK=0, WORLD_SIZE=2, MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
        env = os.environ | {"CUDA_VISIBLE_DEVICES": "", **{key: str(value) for key, value in group.items()}}
        command = [sys.executable, "-m", "vit_backbone", "train", tmp_path / "scored.py", "--data", classes]
        with open(folder / "log", "w") as log:
            machines.append(subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log))
    try:
        statuses = [machine.wait(300) for machine in machines]
    finally:
        for machine in machines:
            machine.kill()
    logs = [(tmp_path / f"machine{rank}" / "log").read_text() for rank in range(2)]
    assert statuses == [0, 0], [log[-1500:] for log in logs]
    assert "Distributed training: True" in logs[0] and "classes/accuracy" in logs[0]


def test_a_detector_trains_in_bfloat16(cli, tmp_path, tiny_weights):
    config, data = small_config("faster", tiny_weights, tmp_path), write_coco(tmp_path / "coco", 2)
    assert cli("train", config, "--data", data, "--work-dir", "run", "--amp", "bf16")["iterations"] == 1
    assert "BFloat16OptimWrapper" in Path("run/small.py").read_text()


@pytest.mark.slow
def test_a_backbone_with_weights_compiles_inside_mmengines_train_step(tiny_weights):
    class Model(BaseModel):
        def __init__(self):
            super().__init__()
            self.backbone = ViTBackbone(tiny_weights, out_channels=4, out_strides=(16,))

        def forward(self, images, mode):
            return {"loss": self.backbone(images)[0][:, 0].mean()}

    model, images = Model(), torch.randn(2, 3, 48, 64)
    images[0, :, :, 40:] = 0
    wanted, wrapper = model(images, "loss")["loss"], OptimWrapper(torch.optim.SGD(model.parameters(), 0.1))
    torch.testing.assert_close(torch.compile(model.backbone, backend="eager")(images)[0][:, 0].mean(), wanted)
    step = torch.compile(model.train_step, backend="eager")  # what a config's `compile` does
    torch.testing.assert_close(step({"images": images}, wrapper)["loss"], wanted)
    assert model(images, "loss")["loss"] < wanted


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_float16_on_a_cpu_names_the_remedy(cli):
    assert "--amp bf16" in cli("train", CONFIGS / "classifier.py", "--amp", fails=True)


def test_bfloat16_does_not_round_the_boxes_of_roi_align():
    from mmdet.models import SingleRoIExtractor

    extractor = SingleRoIExtractor(dict(type="RoIAlign", output_size=2), 1, [1])
    extractor.weight = torch.nn.Parameter(torch.ones(1))
    stripes, rois = (torch.arange(700) % 4).float().expand(1, 1, 4, -1), torch.tensor([[0, 601.0, 0, 603, 2]])
    with BFloat16OptimWrapper(torch.optim.SGD(extractor.parameters())).optim_context(extractor):
        assert torch.ones(1, 1).mm(torch.ones(1, 1)).dtype == torch.bfloat16
        assert extractor([stripes.bfloat16()], rois)[0, 0, 0].tolist() == [1, 2]
