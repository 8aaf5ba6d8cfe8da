"""Training from a head file, on a user's own rig files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CENTRES, LOOKING_FORWARD, QUERIES, VEHICLES, scramble
from mmengine.registry import MODELS

from vit_backbone import InputError, load_model
from vit_backbone.datasets.images import write_image
from vit_backbone.engine.configs import load_config
from vit_backbone.engine.frame_dataset import FrameDataset
from vit_backbone.engine.head_start import start_from_head
from vit_backbone.evaluation.nuscenes import Truth
from vit_backbone.formats.heads import DEMO_PLANNER, open_head, save_head
from vit_backbone.geometry.visibility import in_view
from vit_backbone.models.architecture import architecture_of

CONFIG = "bev/scenes_lift-splat_vit-s.py"
SMALL = {"token_dim": 16, "dim": 16, "cell": 4.0, "view.depth_bins": 8, "image_size": (42, 84)}


def config_of(weights, classes, **keys):
    options = [f"model.{key}={value}" for key, value in SMALL.items()]
    backbone = dict(type="ViTFeatures", pretrained=weights)
    return load_config(CONFIG, options).model.to_dict() | dict(
        backbone=backbone, classes=classes, feature_cache=None, **keys
    )


def write_head(path, config, notice=""):
    scramble((model := MODELS.build(config)).heads)
    save_head(model, config, path, notice)
    return path


def write_rig(folder, labels):
    (folder / "front").mkdir(parents=True)
    for index in range(2):
        write_image(
            folder / f"front/{index}.png",
            np.random.default_rng([index, *folder.name.encode()]).integers(0, 256, (60, 100, 3), "u1"),
        )
    pose = np.eye(4)
    pose[:3, :3], pose[2, 3] = LOOKING_FORWARD, 1.5
    camera = dict(images="front", intrinsics=dict(fx=80, fy=80, cx=50, cy=30), ego_from_camera=pose.tolist())
    size = dict(length=4, width=1.8, height=1.6, yaw=0)
    boxes = [dict(label=label, centre=[10 + 6 * at, 0, 0.8], **size) for at, label in enumerate(labels)]
    (folder / "rig.json").write_text(
        json.dumps(dict(version=2, cameras=dict(front=camera), frames=[dict(boxes=boxes)] * 2))
    )
    return folder / "rig.json"


@pytest.fixture
def head(tmp_path, tiny_weights):
    return write_head(tmp_path / "head.safetensors", config_of(tiny_weights, ("car", "truck", "pedestrian")))


@pytest.fixture
def options(tiny_weights):
    fields = SMALL | {"backbone.pretrained": tiny_weights, "backbone.blocks": (-1,)}
    return [
        "--cfg-options",
        *(f"model.{key}={value}" for key, value in fields.items()),
        "train_cfg.max_iters=2",
    ]


@pytest.mark.parametrize("kind", [CENTRES, QUERIES])
def test_known_classes_and_boxes_keep_their_outputs_in_any_order(kind, tiny_weights, tmp_path):
    path = write_head(tmp_path / "head.safetensors", config_of(tiny_weights, ("car", "truck"), head=kind))
    config = config_of(tiny_weights, ("cone", "truck", "car"), head=[kind, VEHICLES])
    old, new = load_model(path), MODELS.build(config)
    assert "untrained: cone, head 1." in start_from_head(new, architecture_of(config), open_head(path), False)
    bev = torch.randn(1, 16, 16, 16)
    (old_logits, old_boxes), (logits, boxes) = old.heads[0](bev), new.heads[0](bev)
    torch.testing.assert_close(logits[..., [2, 1]], old_logits)
    torch.testing.assert_close(boxes, old_boxes)
    assert logits[..., 0].sigmoid().mean() < 0.1


def test_a_run_adds_the_datas_classes_and_scores_a_second_source(cli, head, options, tmp_path):
    labels = ["tractor", "car", "ignored"]  # the last is an info file's name for label -1, and is no class
    mine, other = write_rig(tmp_path / "mine", labels), write_rig(tmp_path / "other", ["tractor"])
    train = ["train", CONFIG, "--data", mine, "--val-data", other, "--work-dir", "run"]
    options += [f"load_from={head}", "optim_wrapper.optimizer.lr=1e-9"]
    saved = cli(*train, *options)["config"]
    tuned, before = load_model("run/iter_2.pth", saved), load_model(head)
    assert tuned.classes == ("car", "truck", "pedestrian", "tractor")
    kept = [index for index in range(len(tuned.heads[0].output.weight)) if index != 3]
    torch.testing.assert_close(tuned.heads[0].output.weight[kept], before.heads[0].output.weight)
    torch.testing.assert_close(tuned.trunk.state_dict(), before.trunk.state_dict())
    scores = cli("test", saved, "run/iter_2.pth")
    assert "bev/AP_tractor" in scores and "bev/AP_car" not in scores
    # The shipped config names three classes, and the checkpoint knows better.
    assert cli(*train, "--resume", *options, "train_cfg.max_iters=3")["iterations"] == 3
    assert "bev/AP_tractor" in cli("test", CONFIG, "run/iter_3.pth", "--data", other, *options)


def test_a_checkpoints_classes_are_loaded_by_name(cli, options, tmp_path):
    train = ["train", CONFIG, "--data", write_rig(tmp_path / "mine", ["tractor", "car"]), "--work-dir"]
    before = load_model("first/iter_2.pth", cli(*train, "first", *options)["config"]).heads[0].output.weight
    options += ["load_from=first/iter_2.pth", "optim_wrapper.optimizer.lr=1e-9", "model.classes=None"]
    after = load_model("second/iter_2.pth", cli(*train, "second", *options)["config"])
    assert after.classes == ("car", "tractor")
    torch.testing.assert_close(after.heads[0].output.weight[0], before[0])
    torch.testing.assert_close(after.heads[0].output.weight[2:], before[3:])
    assert not torch.allclose(after.heads[0].output.weight[1], before[1])


def test_classes_come_from_the_data_only_where_the_config_asks(cli, head, options, tmp_path):
    train = ["train", CONFIG, "--data", write_rig(tmp_path / "mine", ["tractor", "car"]), "--work-dir"]
    named = ("car", "truck", "pedestrian")
    for name, extra, classes in [
        ("plain", [], named),
        ("fixed", [f"load_from={head}", "fixed_classes=True"], named),
        ("unnamed", ["model.classes=None"], ("car", "tractor")),
    ]:
        saved = cli(*train, name, *options, *extra)["config"]
        assert load_model(f"{name}/iter_2.pth", saved).classes == classes


def test_a_head_that_does_not_fit_is_refused_with_the_fix(cli, head, options, tmp_path):
    train = ["train", CONFIG, "--data", write_rig(tmp_path / "mine", ["car"]), *options, f"load_from={head}"]
    assert "set dim=16." in cli(*train, "model.dim=24", fails=True)
    assert "cameras=[]" in cli(*train, "model.cameras=[front]", fails=True)
    assert "'blocks': [-1]" in cli(*train, "model.backbone.blocks=(0,-1)", fails=True)
    default = ["model.backbone.pretrained=facebook/dinov2-small", "model.backbone.blocks=(3,-1)"]
    assert "holds a WaypointPlanner" in cli(*train, *default, f"load_from={DEMO_PLANNER}", fails=True)
    train[3] = write_rig(tmp_path / "capitals", ["Car"])
    assert "'Car' and 'car'" in cli(*train, fails=True)
    assert not list(Path().rglob("*.pth"))


def test_an_older_info_file_trains_in_batches_with_its_box_layout(cli, options, data, tmp_path):
    other = write_rig(tmp_path / "other", ["car"])
    train = ["train", CONFIG, "--data", data / "nuscenes-0916", "--val-data", other]
    options += ["train_dataloader.batch_size=4"]
    assert "--box-layout" in cli(*train, *options, fails=True)
    assert cli(*train, "--box-layout", "bevformer", *options)["iterations"] == 2


def test_a_heads_notice_outlives_fine_tuning(cli, options, tiny_weights, tmp_path):
    write_head("head.safetensors", config_of(tiny_weights, ("car",)), "Not for sale.")
    train = ["train", CONFIG, "--data", mine := write_rig(tmp_path / "mine", ["car"]), "--work-dir", "run"]
    saved = cli(*train, *options, "load_from=head.safetensors")["config"]
    cli(*train, "--resume", *options, "train_cfg.max_iters=3")
    result = cli("predict", mine, "--config", saved, "--checkpoint", "run/iter_3.pth")
    assert result["notice"] == "Not for sale."


def test_a_head_file_scores_as_its_checkpoint_does(cli, options, tiny_weights, tmp_path):
    mine = write_rig(tmp_path / "mine", ["car"])
    saved = cli(
        "train",
        CONFIG,
        "--data",
        mine,
        "--val-data",
        mine,
        "--work-dir",
        "run",
        *options,
        "train_cfg.max_iters=30",
    )["config"]
    save_head(load_model("run/iter_30.pth"), load_config(saved).model, "head.safetensors")
    trained, from_head = (cli("test", saved, path) for path in ("run/iter_30.pth", "head.safetensors"))
    assert trained["bev/AP_car"] > 0 and from_head == pytest.approx(trained, abs=0.01)
    assert "Leave out the config" in cli(
        "predict", mine, "--config", saved, "--checkpoint", "head.safetensors", fails=True
    )


def test_the_datasets_follow_the_models_image_size(cli, options, tmp_path):
    saved = cli("train", CONFIG, "--data", write_rig(tmp_path / "mine", ["car"]), *options)["config"]
    assert load_config(saved).train_dataloader.dataset.image_size == (42, 84)


def test_training_frames_are_scored_only_on_request(cli, options, tmp_path):
    mine = write_rig(tmp_path / "mine", ["car"])
    saved = cli("train", CONFIG, "--data", mine, "--work-dir", "run", *options)["config"]
    assert "mAP" not in "".join(path.read_text() for path in Path("run").glob("*/vis_data/scalars.json"))
    moved = shutil.copytree(mine.parent, "moved")
    cli("tokens", mine, "--all", "--config", saved, "-o", "tokens")
    rig = json.loads(mine.read_text())
    rig["cameras"]["front"]["images"], rig["frames"] = ["front/1.png"], rig["frames"][1:]
    (part := mine.with_name("part.json")).write_text(json.dumps(rig))
    assert "1 of these very" in cli("train", CONFIG, "--data", mine, "--val-data", part, *options, fails=True)
    for data in ([], ["--data", moved], ["--data", "tokens"], ["--data", part]):
        assert "these very frames" in cli("test", saved, "run/iter_2.pth", *data, fails=True)
    assert "bev/AP_car" in cli("test", saved, "run/iter_2.pth", "--cfg-options", "score_training_frames=True")


def test_a_run_holds_its_config_to_the_trained_model(cli, options, tmp_path):
    mine, other = (write_rig(tmp_path / name, ["car", "van"]) for name in ("mine", "other"))
    saved = cli("train", CONFIG, "--data", mine, "--work-dir", "run", *options)["config"]
    test = ("test", saved, "run/iter_2.pth", "--data", other, "--cfg-options")
    assert "model.cell was 4.0 and is 2" in cli(*test, "model.cell=2", "model.reach=16", fails=True)
    assert "model.x_range" in cli(*test, "model.x_range=(0,64)", fails=True)
    assert "bev/mAP" in cli(*test, "model.heights=(0,3)", "trust_config=True")
    resume = ("train", saved, "--resume", "--val-data", other, "--cfg-options", "train_cfg.max_iters=3")
    assert "other data" in cli(*resume, "train_dataloader.dataset.rename.van=car", fails=True)
    assert "model.classes was" in cli(*resume, "model.classes=[car,van]", fails=True)
    assert "histroy" in cli(*resume, "train_dataloader.dataset.histroy=True", fails=True)
    cli(*resume, "train_cfg.val_interval=3")
    assert "bev/mAP" in max(Path("run").glob("*/vis_data/scalars.json")).read_text()


def test_the_models_classes_are_checked_against_the_data(cli, options, tmp_path):
    train = ("train", CONFIG, "--data", write_rig(tmp_path / "mine", ["auto"]), *options)
    assert "none is in classes=['Auto']" in cli(
        *train, "model.classes=[Auto]", "model.head.1.type=CentreHead", fails=True
    )
    assert "empty map" in cli(*train, "model.classes=[auto]", fails=True)


def test_a_label_that_would_be_lost_to_a_slip_stops_the_run(tmp_path):
    path = str(write_rig(tmp_path / "mine", ["Car", "car", "van"]))
    with pytest.raises(InputError, match="'Car' and 'car'"):
        FrameDataset(path, ("car",), (42, 84))
    with pytest.raises(InputError, match="rename names 'vann'"):
        FrameDataset(path, ("car",), (42, 84), rename=dict(Car="car", vann="car"))
    for name, wanted in (("car", ["car", "car", "van"]), ("Car", ["Car", "car", "van"])):
        assert (
            list(FrameDataset(path, ("car",), (42, 84), rename=dict(Car=name))[0]["frame"].annotations.labels)
            == wanted
        )


def test_a_box_in_rows_that_are_cut_off_still_counts_as_missed(tmp_path):
    path = write_rig(tmp_path / "mine", ["car"])
    rig = json.loads(Path(path).read_text())
    for frame in rig["frames"]:
        frame["boxes"][0].update(centre=[4, 0, 0.1], length=0.2, width=0.2, height=0.2)
    Path(path).write_text(json.dumps(rig | {"trust_boxes": True}))
    frame = FrameDataset(str(path), ("car",), (4, 56), augmentation=dict(rotation=180))[0]["frame"]
    assert not in_view(frame.rig, frame.annotations.values).any()
    assert len(Truth.of(frame).boxes) == 1


def test_a_head_file_keeps_values_past_float16s_range(tmp_path, tiny_weights):
    model = MODELS.build(config := config_of(tiny_weights, ["car"]))
    name, weight = next(model.heads.named_parameters(prefix="heads"))
    weight.data.fill_(1e5)
    save_head(model, config, path := tmp_path / "head.safetensors")
    assert torch.equal(load_model(path).get_parameter(name), weight)
    assert torch.float16 in {x.dtype for x in open_head(path).state.values()}


@pytest.mark.parametrize("file", ["head.safetensors", "epoch_1.pth"])
def test_weights_with_nan_are_refused_by_name(file, tmp_path, tiny_weights):
    model = MODELS.build(config := config_of(tiny_weights, ["car"]))
    name, weight = next(model.heads.named_parameters(prefix="heads"))
    weight.data.view(-1)[0] = torch.nan
    save_head(model, config, tmp_path / "head.safetensors")
    torch.save({"state_dict": model.state_dict()}, tmp_path / "epoch_1.pth")
    with pytest.raises(InputError, match=f"{file} holds NaN in {name}, "):
        load_model(tmp_path / file)
