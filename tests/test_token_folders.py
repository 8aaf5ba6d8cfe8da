import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import random_frame
from PIL import Image
from torch.testing import assert_close

from vit_backbone import InputError, MultiCameraEncoder, ViT, config_path, open_frames, open_tokens
from vit_backbone.datasets.scenes.write import write_scenes
from vit_backbone.formats import token_folder
from vit_backbone.formats.token_file import scaled
from vit_backbone.models.backbones.features import ViTFeatures


@pytest.fixture
def write(cli, scenes, tiny_weights):
    return lambda *more, **how: cli(
        "tokens", scenes, "--all", "--weights", tiny_weights, "--size", "42x70", *more, **how
    )


def test_stored_frames_give_what_fresh_ones_give(write, scenes, tiny_weights):
    write("--blocks", 0, -1, "--no-keep-aspect")
    assert write("--blocks", 0, -1)["written"] == 0  # a folder goes on as it began
    stored, records = open_tokens("tokens", split="val"), open_frames(scenes, split="val")
    assert [frame.token for frame in stored] == [record.token for record in records]
    encoder = MultiCameraEncoder(ViTFeatures(ViT.from_pretrained(tiny_weights), (-1, 0)), 16, rays=True)
    (old, other), fresh = stored[4:6], records[4].load().resized((42, 70))
    few = ["CAM_BACK", "CAM_FRONT"]
    found = encoder.encode_frames([old, other.select(few)])
    wanted = encoder.encode_frames([fresh, records[5].load().resized((42, 70)).select(few)])
    assert_close(found.tokens, wanted.tokens, atol=5e-3, rtol=0)
    assert (
        old.patches[0].dtype == torch.float16 and old.cls[0].shape == (32,) and old.seconds == fresh.seconds
    )
    np.testing.assert_equal(vars(old.annotations), vars(fresh.annotations))
    np.testing.assert_equal(old.world_from_ego, fresh.world_from_ego)
    loader = torch.utils.data.DataLoader(stored, 3, num_workers=1, collate_fn=list)
    assert_close(list(loader)[1][1].patches, old.patches)

    with pytest.raises(InputError, match="cannot be resized"):
        old.resized((28, 28))
    with pytest.raises(InputError, match="window=0"):
        MultiCameraEncoder(ViT.from_pretrained(tiny_weights, window=2)).encode_frames([old])
    with pytest.raises(InputError, match="speed='exact'"):
        MultiCameraEncoder(ViT.from_pretrained(tiny_weights, speed=0.5)).encode_frames([old])
    encoder.backbone.vit.norm.bias.detach().add_(1e-3)
    with pytest.raises(InputError, match="other weights"):
        encoder.encode_frames([old])


def test_it_resumes_and_refuses_to_mix(write, monkeypatch, scenes, tiny_weights):
    real = token_folder.write_frame

    def stop_at_the_fifth(path, *rest):
        if path.stem.endswith("4"):
            raise InputError("stopped")
        real(path, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(token_folder, "write_frame", stop_at_the_fifth)
        write(fails=True)
    with pytest.raises(InputError, match="not finished"):
        open_tokens("tokens")
    assert write()["written"] == len(open_tokens("tokens")) - 4
    assert open_tokens("tokens")[0].rig.sizes[0] == (39, 70)  # 126x224, unstretched
    assert 'speed was "exact" and is 0.5' in write("--speed", 0.5, fails=True)
    assert "another source" in write("--split", "val", fails=True)
    assert "holds no tokens" in write("-o", scenes, fails=True)
    with pytest.raises(InputError, match="--blocks 0 1"):
        MultiCameraEncoder(ViTFeatures(ViT.from_pretrained(tiny_weights), (0, 1))).encode_frames(
            open_tokens("tokens")[:1]
        )
    Path("tokens/frames/0000002.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="0000002.safetensors is missing or damaged"):
        open_tokens("tokens")[2]


@pytest.mark.parametrize("name", ["bev/scenes_bevformer_vit-s.py", "planning/scenes_vit-s.py"])
def test_training_on_stored_tokens_has_the_same_loss(name, cli, tiny_weights):
    cli("scenes", "-o", "scenes", "--train", 1, "--val", 1, "--frames", 8, "--size", "42x70")
    Path("mine.py").write_text(f"""_base_ = {config_path(name)!r}
backbone = dict(pretrained={tiny_weights!r}, blocks=(0, -1))
model = dict(backbone=backbone, image_size=(28, 56), feature_cache=None)
train_cfg = dict(max_iters=2)
val_cfg = val_dataloader = val_evaluator = param_scheduler = None
train_dataloader = dict(dataset={dict(image_size=(28, 56)) if "bev" in name else {}})
default_hooks = dict(logger=dict(interval=1))
""")
    cli("tokens", "scenes", "--all", "--config", "mine.py")
    losses = {}
    for data in ("scenes", "tokens"):
        cli("train", "mine.py", "--data", data, "--work-dir", f"on_{data}")
        rows = next(Path(f"on_{data}").glob("*/vis_data/scalars.json")).read_text().splitlines()
        losses[data] = [json.loads(row)["loss"] for row in rows]
    assert len(losses["tokens"]) == 2 and losses["tokens"] == pytest.approx(losses["scenes"], rel=2e-3)


def test_a_source_that_has_changed_is_not_taken_for_the_stored_one(cli, tiny_weights, scenes, monkeypatch):
    command = ["tokens", scenes, "--all", "--split", "train", "--weights", tiny_weights, "--size", "14x28"]
    cli(*command)
    moved = [replace(record, world_from_ego=np.eye(4)) for record in open_frames(scenes, split="train")]
    monkeypatch.setattr("vit_backbone.formats.token_writer.open_frames", lambda *_, **__: moved)
    assert "another source" in cli(*command, fails=True)
    assert "Cannot write" in cli(*command, "-o", "tokens/tokens.json/inside", fails=True)


def test_a_changed_image_is_encoded_again_though_its_size_is_the_same(cli, tiny_weights, scenes):
    command = [
        "tokens",
        shutil.copytree(scenes, "mine"),
        "--all",
        "--split",
        "train",
        "--weights",
        tiny_weights,
    ]
    cli(*command, "--size", "14x28")
    before = [frame.patches[0].clone() for frame in open_tokens("tokens")]
    path = open_frames("mine", split="train")[1].paths[0]
    size = path.stat().st_size
    Image.new("RGB", (224, 126), "white").save(path)
    os.truncate(path, size)
    assert cli(*command, "--size", "14x28")["written"] == 1
    assert [old.equal(new.patches[0]) for old, new in zip(before, open_tokens("tokens"))] == [
        True,
        False,
        True,
    ]


def test_keeping_the_aspect_ratio():
    frame = random_frame(0, 4)
    assert len(set(frame.rig.sizes)) > 1
    kept = scaled(frame, (30, 40), keep_aspect=True)
    stretch = kept.rig.intrinsics.diagonal(0, 1, 2)[:, :2] / frame.rig.intrinsics.diagonal(0, 1, 2)[:, :2]
    assert_close(stretch[:, 0], stretch[:, 1], atol=0, rtol=0.03)
    assert all(
        height <= 30 and width <= 40 and (height == 30 or width == 40) for height, width in kept.rig.sizes
    )
    assert len(set(scaled(frame, (30, 40), keep_aspect=True, pad=True).rig.sizes)) == 1


def test_a_frame_is_recognised_whatever_last_digits_a_cpu_gives_its_boxes(tmp_path):
    write_scenes(tmp_path / "scenes", train=1, val=0, frames=1, size=(36, 64))
    record = open_frames(tmp_path / "scenes")[0]

    def moved_by(metres):
        boxes = replace(record.annotations, values=record.annotations.values + metres)
        return token_folder.identify(replace(record, annotations=boxes))

    assert moved_by(1e-14) == moved_by(-1e-14) == token_folder.identify(record) != moved_by(1e-3)
