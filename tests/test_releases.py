"""What users stored with each release still predicts the same, and resumes.

Each archive in `stored/` is a project folder that its release wrote. Never write one again.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from yapf.yapflib.yapf_api import FormatCode

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*.zip"))


def listed(pattern):
    """Each archive with the stem of each of its files that matches."""
    return [
        pytest.param(archive, Path(name).stem, id=f"{archive.stem}-{Path(name).stem}")
        for archive in ARCHIVES
        for name in zipfile.ZipFile(archive).namelist()
        if Path(name).match(pattern)
    ]


def unpack(archive):
    """Into the working folder, which takes the place of the one that the configs name."""
    with zipfile.ZipFile(archive) as files:
        files.extractall()
    for config in Path().rglob("*.py"):
        config.write_text(config.read_text().replace("/tmp/project", Path.cwd().as_posix()))


def findings(result):
    """A list of records for each image or frame. A planner's path is one record."""
    rows = result.get("images") or result["frames"]
    return [row.get("labels") or row.get("boxes") or [{"waypoints": row["waypoints"]}] for row in rows]


def is_same(found, wanted):
    return all(
        key in found
        and (found[key] == value if key == "label" else np.allclose(found[key], value, atol=2e-3))
        for key, value in wanted.items()
    )


@pytest.mark.parametrize(("archive", "name"), listed("expected/*.json"))
def test_a_checkpoint_or_a_head_file_predicts_the_same(archive, name, cli):
    unpack(archive)
    stored = json.loads(Path("expected", f"{name}.json").read_text())
    result = cli("predict", *stored["arguments"], "--threshold", "0")
    for found, wanted in zip(findings(result), findings(stored["result"]), strict=True):
        assert abs(len(found) - len(wanted)) <= len(wanted) // 10  # near-equal scores may change places
        assert all(any(is_same(ours, theirs) for ours in found) for theirs in wanted[:5])


@pytest.mark.parametrize(("archive", "name"), listed("runs/*/*.py"))
def test_a_run_resumes(archive, name, cli):
    unpack(archive)
    assert cli("train", f"runs/{name}/{name}.py", "--resume")["iterations"] == 42
    old, new = (torch.load(f"runs/{name}/iter_{step}.pth")["optimizer"] for step in (40, 42))
    assert [group["lr"] for group in new["param_groups"]] == pytest.approx(
        [group["lr"] for group in old["param_groups"]], rel=0.01
    )
    before, after = ([own for own in each["state"].values() if "exp_avg_sq" in own] for each in (old, new))
    assert before and len(before) == len(after)
    for was in before:  # each parameter has gone on from its own moments, in whatever order they now come
        assert any(
            now["step"] == was["step"] + 2 and (now["exp_avg_sq"] >= 0.997 * was["exp_avg_sq"]).all()
            for now in after
            if now["exp_avg_sq"].shape == was["exp_avg_sq"].shape
        )


@pytest.mark.parametrize(("archive", "name"), listed("tokens/tokens.json"))
def test_a_token_folder_scores_as_its_images_do_and_is_kept(archive, name, cli):
    unpack(archive)
    config, checkpoint = "runs/cross_attention/cross_attention.py", "runs/cross_attention/iter_40.pth"
    from_tokens, from_images = (cli("test", config, checkpoint, "--data", data) for data in (name, "scenes"))
    for key in ("bev/mAP", "bev/NDS", "bev/vehicle_IoU"):
        assert from_tokens[key] == pytest.approx(from_images[key], abs=0.01)
    assert cli("tokens", "scenes", "--all", "--config", config, "-o", name)["written"] == 0


@pytest.mark.parametrize(("archive", "name"), listed("comparison/comparison.json"))
def test_a_comparison_keeps_its_runs_and_takes_another_seed(archive, name, cli, monkeypatch):
    monkeypatch.setattr("mmengine.config.config.FormatCode", FormatCode)  # its hash is of the laid-out config
    unpack(archive)
    stored = json.loads(Path(name, "comparison.json").read_text())["rows"]
    checkpoint = Path(name, "vit_seed0/iter_40.pth").read_bytes()
    rows = cli("compare", "resnet.py", "--data", "coco", "--weights", "vit", "--work-dir", name, "--seeds", 2)
    assert Path(name, "vit_seed0/iter_40.pth").read_bytes() == checkpoint
    for key in (key for key in stored if "AP" in key):
        assert {side: scores[:1] for side, scores in rows["rows"][key].items()} == stored[key]
