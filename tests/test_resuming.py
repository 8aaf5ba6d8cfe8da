"""The same fingerprint continues, a change that can be honoured is honoured, and any other stops."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import CONFIGS, write_classes
from hypothesis import given
from hypothesis import strategies as st
from mmengine.config import Config
from PIL import Image
from safetensors.torch import save_file

from vit_backbone import InputError, load_model
from vit_backbone.engine.classification import ViTClassifier
from vit_backbone.engine.configs import LiteralConfig

COSINE = "[dict(type='LinearLR', start_factor=0.1, by_epoch=False, end=3),"
COSINE += "dict(type='CosineAnnealingLR', by_epoch=False, begin=3)]"
BY_EPOCH = """
train_cfg = dict(_delete_=True, type="EpochBasedTrainLoop", max_epochs=1)
train_dataloader = dict(sampler=dict(type="DefaultSampler"))
default_hooks = dict(checkpoint=dict(by_epoch=True, interval=1))
"""


@pytest.fixture
def train(cli):
    """Writes a config with the given lines, and resumes it."""
    write_classes(Path("classes"), 5)

    def run(lines, *options, folder="run", data="classes", **how):
        logs = "\ncustom_hooks = [dict(type='LoggerHook', interval=1, priority='LOW')]"
        Path("mine.py").write_text(f"_base_ = {str(CONFIGS / 'classifier.py')!r}\n{lines}{logs}")
        options = ("--cfg-options", *options) if options else ()
        return cli("train", "mine.py", "--data", data, "--work-dir", folder, "--resume", *options, **how)

    return run


def rates(folder):
    """By step, in the latest start."""
    rows = map(json.loads, max(Path(folder).glob("*/vis_data/scalars.json")).read_text().splitlines())
    return {row["step"]: row["lr"] for row in rows if "lr" in row}


@pytest.mark.parametrize(
    ("lines", "change"),
    [
        (f"param_scheduler = {COSINE}", "optim_wrapper.optimizer.lr=1e-4"),
        (f"param_scheduler = {COSINE}", "optim_wrapper.paramwise_cfg.layer_decay=0.5"),
        (f"{BY_EPOCH}param_scheduler = dict(type='CosineAnnealingLR')", "optim_wrapper.optimizer.lr=1e-4"),
        (
            "param_scheduler = dict(type='OneCycleLR', eta_max=0.1, by_epoch=False)",
            "train_cfg.val_interval=99",
        ),
    ],
    ids=["rate", "layer decay", "by epoch", "one cycle"],
)
def test_a_resumed_run_has_the_rates_of_one_that_started_with_its_config(train, lines, change):
    short, long = (
        ("train_cfg.max_epochs=1", "train_cfg.max_epochs=3")
        if "Epoch" in lines
        else ("train_cfg.max_iters=6", "train_cfg.max_iters=12")
    )
    train(lines, short)
    train(lines, long, change)
    train(lines, long, change, folder="whole")
    resumed, whole = rates("run"), rates("whole")
    assert 1 < len(resumed) < len(whole) and resumed == pytest.approx({step: whole[step] for step in resumed})
    moments = torch.load(Path("run/last_checkpoint").read_text())["optimizer"]["state"].values()
    assert {int(own["step"]) for own in moments} == {max(whole)}


def test_a_moved_folder_continues_and_any_other_data_stops(train):
    train("")
    shutil.move("classes", "moved")
    assert train("", "train_cfg.max_iters=4", data="moved")["iterations"] == 4
    for image in Path("moved").glob("*/*.PNG"):
        Image.new("RGB", (30, 20)).save(image)
    message = train("", "train_cfg.max_iters=6", data="moved", fails=True)
    assert "other data" in message and "moved" in message and "load_from=" in message


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("model.image_size=(24,24)", "model.image_size was [16, 16] and is [24, 24]"),
        ("optim_wrapper.optimizer.type=Adam", 'optimizer.type was "AdamW"'),
        ("randomness.seed=5", "seed was 0 and is 5"),
    ],
)
def test_a_change_that_cannot_be_honoured_is_named(train, change, named):
    train("")
    assert named in train("", "train_cfg.max_iters=4", change, fails=True)
    assert [path.name for path in Path("run").glob("*.pth")] == ["iter_2.pth"]


def test_a_stored_model_outlives_a_change_of_defaults(train, monkeypatch):
    saved, image = train("")["config"], torch.randn(1, 3, 16, 16)
    wanted = load_model("run/iter_2.pth", saved)(image)
    defaults = ViTClassifier.__init__.__defaults__
    monkeypatch.setattr(
        ViTClassifier.__init__, "__defaults__", (*defaults[:2], 5, *defaults[3:])
    )  # pre_logits
    for config in (saved, "mine.py", None):
        assert load_model("run/iter_2.pth", config)(image).equal(wanted)
    assert train("", "train_cfg.max_iters=4")["iterations"] == 4


def test_a_type_in_a_stored_architecture_must_be_a_registered_part(tmp_path):
    backbone = {"type": "os.mkdir", "path": str(tmp_path / "made")}
    model = json.dumps({"type": "BEVDetector", "classes": ["car"], "backbone": backbone})
    save_file({}, tmp_path / "head.safetensors", {"version": "2", "model": model})
    with pytest.raises(InputError, match="'os.mkdir', which is not registered"):
        load_model(tmp_path / "head.safetensors")
    assert not (tmp_path / "made").exists()


def test_a_checkpoint_that_mmengine_wrote_with_a_one_cycle_schedule_opens(train, monkeypatch):
    lines = "param_scheduler = dict(type='OneCycleLR', eta_max=0.1, total_steps=9, by_epoch=False)"
    with monkeypatch.context() as patch:
        patch.setattr(
            "vit_backbone.engine.safety.PlainSchedules.before_save_checkpoint", lambda *_, **__: None
        )
        patch.setattr("vit_backbone.engine.safety.checkpoint_entry", lambda *_: {})
        train(lines)
    assert b"OneCycleLR" in Path("run/iter_2.pth").read_bytes()
    assert train(lines, "train_cfg.max_iters=4")["iterations"] == 4


words = st.sampled_from(
    ["{{$HOME:x}}", "{{fileDirname}}", "{{_base_.x}}", "it's", 'a"b', "class", "ﬁsh", "a\\n"]
)
words |= st.text(st.characters(exclude_categories=["Cs"]), max_size=6)


@given(st.dictionaries(words.filter(lambda key: key != "_delete_"), st.lists(words, max_size=2), max_size=3))
def test_text_in_a_saved_config_reads_back_as_it_was(tmp_path_factory, rename):
    path = tmp_path_factory.mktemp("config") / "saved.py"
    path.write_text(LiteralConfig.of(Config({"rename": rename})).pretty_text, encoding="utf-8")
    assert Config.fromfile(path).to_dict() == {"rename": rename}
