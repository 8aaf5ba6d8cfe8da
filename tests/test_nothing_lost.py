"""No command destroys what it did not make."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import write_classes, write_coco
from safetensors.torch import save_file

from vit_backbone import open_frames
from vit_backbone.engine.configs import load_config
from vit_backbone.engine.keep_heads import KeepHeads
from vit_backbone.engine.work_folder import WorkFolder
from vit_backbone.viz.video import write_video

pytestmark = pytest.mark.filterwarnings("ignore:.*instance named of")  # two runs in one second


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def train(cli, tmp_path, tiny_weights):
    """Trains mine.py, a small classifier, or another config."""
    cfg = load_config("classification/folder_vit-s.py")
    cfg.model.update(pretrained=tiny_weights, image_size=(28, 28))
    cfg.train_cfg.max_epochs = 1
    for name in ("train", "val", "test"):
        cfg[f"{name}_dataloader"].dataset.root = str(tmp_path / "set")
    write_classes(tmp_path / "set")
    cfg.dump(tmp_path / "mine.py")

    def run(*options, config="mine.py", flags=("--work-dir", "run"), fails=False):
        return cli("train", config, *flags, *(["--cfg-options", *options] if options else []), fails=fails)

    return run


def weights(path):
    return torch.load(path)["state_dict"]


def test_a_finished_run_is_moved_aside_once_the_next_one_starts(train, cli):
    assert train()["earlier_run"] is None
    Path("run/notes.txt").write_text("mine")
    first = {name: Path("run", name).read_bytes() for name in ("epoch_1.pth", "mine.py")}
    assert "nowhere.pth" in train("load_from=nowhere.pth", fails=True)
    assert all(Path("run", name).read_bytes() == raw for name, raw in first.items())

    result = train("load_from=run/epoch_1.pth")
    assert (result["earlier_run"], result["config"]) == ("run/earlier_run_1", "run/mine.py")
    assert all(Path("run/earlier_run_1", name).read_bytes() == raw for name, raw in first.items())
    assert Path("run/epoch_1.pth").read_bytes() != first["epoch_1.pth"] and Path("run/notes.txt").exists()
    assert load_config("run/mine.py").load_from == os.path.abspath("run/earlier_run_1/epoch_1.pth")
    assert train()["earlier_run"] == "run/earlier_run_2"


def test_a_hook_finds_its_checkpoint_after_the_run_was_moved_aside(train, monkeypatch):
    read = []
    monkeypatch.setattr(
        KeepHeads, "before_train", lambda hook, _: read.append(Path(hook.checkpoint).read_bytes())
    )
    train()
    first = Path("run/epoch_1.pth").read_bytes()
    hook = dict(type="KeepHeads", checkpoint="run/epoch_1.pth", old_backbone={}, old_preprocessor={})
    Path("kept.py").write_text(f"_base_ = 'mine.py'\ncustom_hooks = [{hook}]\n")
    train(config="kept.py")
    assert read == [first]


def test_the_users_config_in_the_work_folder_is_kept(train, cli):
    before = Path("mine.py").read_bytes()
    assert train(flags=("--work-dir", "."))["config"] == "mine_run.py"
    assert train("train_cfg.max_epochs=2", flags=("--work-dir", ".", "--resume"))["config"] == "mine_run.py"
    assert Path("mine.py").read_bytes() == before and load_config("mine_run.py").train_cfg.max_epochs == 2


def test_a_copied_run_resumes_in_the_copy_and_leaves_the_original(train, tmp_path):
    best = ["default_hooks.checkpoint.save_best=classes/accuracy", "default_hooks.checkpoint.rule=greater"]
    train(*best, "train_cfg.max_epochs=2", flags=("--work-dir", tmp_path / "run"))
    shutil.copytree("run", "copy")
    checkpoint = torch.load("copy/epoch_2.pth")
    checkpoint["message_hub"]["runtime_info"]["best_score"] = -1.0  # so that the next epoch beats it
    assert "/run/best_" in checkpoint["message_hub"]["runtime_info"]["best_ckpt"]
    torch.save(checkpoint, "copy/epoch_2.pth")
    original = contents("run")
    result = train("train_cfg.max_epochs=3", config="copy/mine.py", flags=["--resume"])
    assert result["work_dir"] == str(tmp_path / "copy") and result["iterations"] == 3
    assert contents("run") == original
    assert [path.name for path in Path("copy").glob("best_*")] == ["best_classes_accuracy_epoch_3.pth"]

    Path("bare").mkdir()
    shutil.copy("run/last_checkpoint", "bare")
    assert "another run" in train(flags=("--work-dir", "bare", "--resume"), fails=True)


def test_resuming_an_earlier_checkpoint_keeps_the_later_ones(train):
    train("train_cfg.max_epochs=2")
    later = Path("run/epoch_2.pth").read_bytes()
    train("train_cfg.max_epochs=2", flags=("--work-dir", "run", "--resume", "run/epoch_1.pth"))
    assert Path("run/earlier_run_1/epoch_2.pth").read_bytes() == later and Path("run/epoch_1.pth").exists()


def test_a_second_run_stops_and_a_killed_one_leaves_no_lock(train):
    Path("run").mkdir()
    hold = (
        "import filelock; lock = filelock.FileLock('run/.lock'); lock.acquire(); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", hold], stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        assert "Another run is training in run" in train(fails=True)
        other.kill()
    assert train()["iterations"] == 1
    with WorkFolder("run").locked():
        assert "Another run" in train(fails=True)


def test_a_work_folder_that_cannot_be_written(train):
    assert "Cannot write in the work folder mine.py/run" in train(
        flags=("--work-dir", "mine.py/run"), fails=True
    )


@pytest.mark.parametrize(
    "old, new", [("", "_orig_mod."), ("", "module._orig_mod."), ("vit.", "vit._orig_mod.")]
)
def test_load_from_a_compiled_model_loads_whole(train, old, new):
    train()
    state = {
        key: value + 1 if value.is_floating_point() else value
        for key, value in weights("run/epoch_1.pth").items()
    }
    torch.save({key.replace(old, new, 1): value for key, value in state.items()}, "compiled.pth")
    train("load_from=compiled.pth", "optim_wrapper.optimizer.lr=0")
    torch.testing.assert_close(dict(weights("run/epoch_1.pth")), state, rtol=0, atol=0)


def test_load_from_that_matches_nothing_is_an_error(train):
    torch.save({"state_dict": {"conv1.weight": torch.ones(3)}}, "other.pth")
    assert "No tensor of other.pth" in train("load_from=other.pth", fails=True)


def test_an_output_cannot_replace_an_input(cli, scenes, tiny_weights, tmp_path):
    shutil.copytree(scenes, "set"), shutil.copytree(tiny_weights, "vit"), write_coco(tmp_path / "coco")
    image, table = open_frames("set")[-1].paths[0], "set/v1.0-generated/sample.json"
    Path("link.bin").symlink_to("vit/model.safetensors")
    Path("hub").mkdir(), Path("out").mkdir()
    save_file({"weight": torch.ones(1)}, "hub/model.safetensors")
    Path("out/predictions.json").write_text(json.dumps([{"image_id": 1}]))
    before = contents(".")
    for *command, output in [
        ("export", "--weights", "vit", "vit/model.safetensors"),
        ("export", "--weights", "vit", "link.bin"),
        ("export", "set", table),
        ("tokens", "set", "--weights", "vit/model.safetensors", "./vit/../vit/model.safetensors"),
        ("tokens", "set", "hub/model.safetensors"),
        ("tokens", "set", image),
        ("distill", "coco", "--weights", "vit/model.safetensors", "vit"),
        ("distill", "coco", "--weights", "vit", "hub"),
        ("distill", "coco", "--weights", "vit", "coco/val2017/0.png"),
        ("doctor", "set", image),
        ("doctor", "coco", "coco/val2017/0.png"),
        ("demo", "set", image),
        ("explore", image, image),
        ("predict", "set", image),
        ("predict", "set", "out"),
    ]:
        assert "Choose another" in cli(*command, "-o", output, fails=True), command
    assert contents(".") == before


def test_a_command_replaces_its_own_output_even_among_its_inputs(cli, scenes, tiny_weights):
    shutil.copytree(scenes, "set")
    for _ in range(2):
        assert cli("doctor", "set", "-o", "set/look.png")["picture"] == "set/look.png"
        assert cli("tokens", "set", "--weights", tiny_weights, "--size", "28x28", "-o", "set/t.safetensors")


# The limit holds for every file that a process writes, Python's bytecode too: hence a child, started with -B.
VIDEO_ON_A_FULL_DISK = """
import resource, sys
import numpy as np
from vit_backbone.viz.video import write_video
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
write_video(sys.argv[1], iter(np.random.default_rng(0).integers(0, 255, (6, 120, 160, 3), np.uint8)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limit on file size")
def test_a_full_disk_leaves_no_broken_video(tmp_path):
    video = tmp_path / "a.mp4"
    write_video(video, iter(np.random.default_rng(0).integers(0, 255, (6, 120, 160, 3), np.uint8)))
    before = contents(tmp_path)
    command = [sys.executable, "-B", "-c", VIDEO_ON_A_FULL_DISK, str(video), str(len(before[video]) // 2)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert f"InputError: Cannot write {video}" in done.stderr
    assert contents(tmp_path) == before
