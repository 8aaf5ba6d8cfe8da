import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open

from vit_backbone import ViT, load_frame
from vit_backbone.datasets.images import read_image
from vit_backbone.datasets.scenes.example import generated_frames
from vit_backbone.evaluation.nuscenes import Truth, score
from vit_backbone.formats.heads import DEMO_HEAD, load_head


def test_demo_needs_no_data(cli):
    shapes = {row["stage"]: row["shape"] for row in cli("demo", "--size", "112x196")["stages"]}
    assert shapes["patch tokens"] == [1, 6, 112, 384] and shapes["with navigation"] == [1, 673, 256]
    assert shapes["3D boxes"][0] > 3 and list(read_image("demo.png").shape) == shapes["picture"]


def test_demo_shows_no_boxes_of_its_own_head_on_photographs(cli, data):
    stages = [row["stage"] for row in cli("demo", data / "nuscenes-sample", "--size", "112x196")["stages"]]
    assert "patch tokens" in stages and not {"3D boxes", "planned paths"} & set(stages)


@pytest.mark.slow
def test_the_shipped_head_finds_the_objects_of_fresh_scenes():
    model, truths, found = load_head(), {}, {}
    for seed in range(100, 106):
        frame, previous, _ = generated_frames(seed)
        truths[str(seed)] = Truth(frame.annotations, np.zeros(2))
        found[str(seed)] = model.detect([frame], [previous])[0].boxes
    scores = score(truths, found)
    assert scores.summary(scores.present)["mAP"] > 0.65
    assert DEMO_HEAD.stat().st_size < 5e6


def test_tokens(cli, data):
    cli("tokens", data / "nuscenes-sample", "-o", "t.safetensors", "--size", "108x200", "--device", "cpu")
    frame, vit = load_frame(data / "nuscenes-sample").resized((108, 192)), ViT.from_pretrained()
    Path("plain").touch()
    assert Path("t.safetensors").stat().st_mode == Path("plain").stat().st_mode
    with safe_open("t.safetensors", "pt") as file:
        assert file.metadata()["version"] == "1" and json.loads(file.metadata()["grid"]) == [8, 14]
        assert json.loads(file.metadata()["cameras"]) == list(frame.rig.names)
        torch.testing.assert_close(
            file.get_tensor("patches"), vit(vit.normalize(frame.images)).patches, atol=1e-3, rtol=0
        )
        assert torch.equal(file.get_tensor("intrinsics"), frame.rig.intrinsics)


def test_doctor(cli, scenes):
    assert {check["status"] for check in cli("doctor")["checks"]} == {"ok"}
    assert len(cli("doctor", scenes)["cameras"]) == 6
    assert (np.abs(read_image("calibration.png") - np.array([90, 255, 120])) < 40).all(-1).sum() > 1000


def test_doctor_reports_a_broken_part(monkeypatch):
    from vit_backbone.cli.doctor import run_checks

    monkeypatch.setitem(sys.modules, "mmcv.ops", None)
    check = {check.name: check for check in run_checks()}["mmcv ops"]
    assert check.status == "broken" and "pip install" in check.detail


def test_bench_gives_every_library_the_same_weights(cli):
    names = ["timm", "transformers", "fast", "image-0.6", "resnet50"]
    results = cli("bench", "--size", "50x90", "--repeats", 1, "--only", *names)["runs"][0]["results"]
    assert set(results) == {"exact", *names} and "cosine" not in results["resnet50"]
    assert results["timm"]["max_difference"] < 1e-3 and results["transformers"]["max_difference"] < 1e-3
    assert results["image-0.6"]["cosine"] < results["fast"]["cosine"] < 1


def test_bench_tunes_the_peers_and_names_the_processor(cli, monkeypatch):
    monkeypatch.setattr("vit_backbone.vit.speed.cpu.BFLOAT16", False)
    peer, names = "openvino-throughput-transformers", ["openvino-near", "bf16-resnet50"]
    run = cli("bench", "--size", "28x42", "--repeats", 1, "--only", peer, *names)["runs"][0]
    assert run["baseline"] == peer and run["results"][peer]["cosine"] > 0.999 and run["processor"]
    assert run["results"]["openvino-near"]["max_difference"] < 1e-3
    assert "no bfloat16" in run["skipped"]["bf16-resnet50"]


def test_bench_of_training_without_the_peers(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    run = cli("bench", "--size", "28x42", "--repeats", 1, "--train", "--only", "timm", "windows")["runs"][0]
    assert set(run["results"]) == {"exact", "windows"} and "pip install" in run["skipped"]["timm"]


def test_scenes_then_predict_with_the_shipped_head(cli, monkeypatch):
    cli("scenes", "-o", "set", "--train", 0, "--val", 1, "--frames", 2)
    result = cli("predict", "set", "--frame", 1)
    assert (
        len(result["frames"]) == 1
        and result["frames"][0]["boxes"]
        and Path(result["picture"]).suffix == ".png"
    )
    assert json.loads(Path("predictions/predictions.json").read_text()) == result
    quick = cli("predict", "set", "--frame", 1, "--speed", "auto")
    assert result["encoder"] == "speed='exact' in torch" and "'auto' in torch, which" in quick["encoder"]
    monkeypatch.setattr("vit_backbone.cli.predict._REPAYS_COMPILING", 2)
    assert "'auto' in openvino" in cli("predict", "set", "--speed", "auto")["encoder"]
    best, wanted = (max(run["frames"][0]["boxes"], key=lambda box: box["score"]) for run in (quick, result))
    assert best["score"] == pytest.approx(wanted["score"], abs=0.02)


@pytest.mark.parametrize(
    "args, message",
    [
        (["demo", "--weights", "nonsense"], "Unknown model"),
        (["demo", "-o", "demo.txt"], "must end in"),
        (["tokens", "nowhere"], "nowhere does not exist"),
        (["train", "nowhere.py"], "nowhere.py does not exist"),
        (["train", "bccd/overfit_r50.py", "--data", "nowhere"], "--data FOLDER"),
        (["train", "bev/scenes_bevformer_r50.py", "--cfg-options", "model.veiw=1"], "does not read veiw"),
        (["test", "bccd/overfit_r50.py", "nowhere.pth"], "nowhere.pth does not exist"),
        (["train", "coco/retinanet_vit-s.py"], "--data FOLDER"),
        (["train", "coco/retinanet_vit-s.py", "--cfg-options", "a=[1,2"], "--cfg-options a="),
        (["predict", "a.jpg", "--config", "a.py"], "--checkpoint"),
    ],
)
def test_a_mistake_gets_one_line(cli, args, message):
    assert message in cli(*args, fails=True)


def test_the_installed_command_prints_no_traceback(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "vit_backbone", "tokens", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1
