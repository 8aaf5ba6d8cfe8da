"""Commands that are killed, or whose disk fills, part-way through a write."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import write_classes

from vit_backbone.datasets.scenes import write
from vit_backbone.engine.safety import FiniteLoss
from vit_backbone.engine.work_folder import WorkFolder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limit on file size")

# Past the limit on file size, Linux kills the process in mid-write, or if that is ignored fails the write.
CUT_SHORT = """
import resource, signal, sys
from vit_backbone.cli import main
sys.dont_write_bytecode = True
signal.signal(signal.SIGXFSZ, signal.SIG_DFL if sys.argv[1] == "kill" else signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
sys.exit(main(sys.argv[3:]))
"""


def cut_short(how, size, *args):
    done = subprocess.run(
        [sys.executable, "-c", CUT_SHORT, *map(str, (how, size, *args))], capture_output=True, text=True
    )
    assert done.returncode == (-signal.SIGXFSZ if how == "kill" else 2), done.stderr[-2000:]
    assert how == "kill" or ("Cannot write" in done.stderr and "Traceback" not in done.stderr)


def training(tmp_path, weights, epochs, *options):
    if not (tmp_path / "set").exists():
        write_classes(tmp_path / "set")
    small = [f"model.pretrained={weights}", "model.image_size=(28,28)", f"train_cfg.max_epochs={epochs}"]
    small += [
        "default_hooks.checkpoint.max_keep_ckpts=1",
        "default_hooks.logger.type=LoggerHook",
        "default_hooks.logger.interval=1",
    ]
    return [
        "train",
        "classification/folder_vit-s.py",
        "--data",
        "set",
        "--resume",
        "--cfg-options",
        *small,
        *options,
    ]


RUN = Path("work_dirs/folder_vit-s")


@pytest.mark.parametrize("how", ["kill", "fail"])
@pytest.mark.slow
def test_training_keeps_its_last_checkpoint_and_resumes(how, cli, tmp_path, tiny_weights):
    cli(*training(tmp_path, tiny_weights, 1))
    before = (RUN / "epoch_1.pth").read_bytes()
    cut_short(how, len(before) // 2, *training(tmp_path, tiny_weights, 2))
    assert [path.name for path in RUN.glob("epoch_*")] == ["epoch_1.pth"]
    assert (RUN / "epoch_1.pth").read_bytes() == before
    (RUN / "last_checkpoint").write_text("")
    assert WorkFolder(RUN).latest_checkpoint() == str(RUN / "epoch_1.pth")
    cli(*training(tmp_path, tiny_weights, 2))
    assert (
        torch.load(RUN / "epoch_2.pth")["meta"]["iter"] == 2 and (RUN / "epoch_1.pth").read_bytes() == before
    )


def test_a_seed_gives_one_loss_curve(cli, tmp_path, tiny_weights):
    def curve(folder, seed):
        cli(*training(tmp_path, tiny_weights, 3, f"randomness.seed={seed}"), "--work-dir", folder)
        return (
            torch.load(f"{folder}/epoch_3.pth")["message_hub"]["log_scalars"]["train/loss"]
            .data[0][-3:]
            .tolist()
        )

    first = curve("a", 1)
    assert len(first) == 3 and first == curve("b", 1) != curve("c", 2)


def test_a_diverging_run_stops_and_says_so(cli, tmp_path, tiny_weights):
    message = cli(*training(tmp_path, tiny_weights, 5, "optim_wrapper.optimizer.lr=1e30"), fails=True)
    assert "finite at step" in message and "learning rate" in message
    for path in RUN.glob("*.pth"):
        assert all(value.isfinite().all() for value in torch.load(path)["state_dict"].values())


def test_statistics_with_nan_are_not_saved(cli, tmp_path, tiny_weights, monkeypatch):
    def spoil(hook, runner):
        if runner.epoch == 1:
            runner.model.register_buffer("running_var", torch.tensor(torch.nan))

    monkeypatch.setattr(FiniteLoss, "before_train_epoch", spoil, raising=False)
    assert "not finite" in cli(*training(tmp_path, tiny_weights, 2), fails=True)
    assert [path.name for path in RUN.glob("epoch_*")] == ["epoch_1.pth"]


@pytest.mark.parametrize("how", ["kill", "fail"])
@pytest.mark.parametrize("command", ["tokens", "export"])
@pytest.mark.slow
def test_an_earlier_output_survives(command, how, cli, scenes, tiny_weights):
    Path("out.bin").write_text("the last good one")
    source = [scenes, "--size", "126x224"] if command == "tokens" else []
    cut_short(how, 50_000, command, *source, "--weights", tiny_weights, "-o", "out.bin")
    assert Path("out.bin").read_text() == "the last good one"
    assert [path.name for path in Path().glob("[!.]*")] == ["out.bin"]


@pytest.mark.slow
def test_scenes_resume_where_they_stopped(cli, monkeypatch):
    small = ["--train", 2, "--val", 1, "--frames", 1, "--size", "18x32"]
    cli("scenes", "-o", "whole", *small)
    largest = max(path.stat().st_size for path in Path("whole").rglob("*.json"))
    for how in ("fail", "kill"):
        cut_short(how, 300 if how == "fail" else largest - 1, "scenes", "-o", "set", *small)
        assert "holds no nuScenes tables" in cli("tokens", "set", fails=True)
    cli("scenes", "-o", "set", *small)

    made, real = [], write.Scene

    def third_is_interrupted(*args):
        made.append(args[1:3])
        if len(made) == 3:
            raise KeyboardInterrupt
        return real(*args)

    monkeypatch.setattr(write, "Scene", third_is_interrupted)
    with pytest.raises(KeyboardInterrupt):
        write.write_scenes("again", 2, 1, 1, size=(18, 32))
    cli("scenes", "-o", "again", *small)
    assert made[3:] == [("val", 0)]
    for path in Path("whole").rglob("*.*"):
        for folder in ("set", "again"):
            assert path.is_dir() or Path(folder, *path.parts[1:]).read_bytes() == path.read_bytes()
    assert json.loads(Path("set/v1.0-generated/splits.json").read_text())["val"] == ["val-00000"]
