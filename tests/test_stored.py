"""Files written by earlier releases. Never regenerate these: add a folder for each new format version."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from vit_backbone import InputError, MultiCameraEncoder, ViT, load_frame, open_tokens
from vit_backbone.formats.heads import load_head
from vit_backbone.vit.weights import native

V1 = Path(__file__).with_name("stored") / "v1"


def test_weights_give_the_tokens_they_gave():
    """The token file was written from these weights and this rig file."""
    vit, frame = (
        ViT.from_pretrained(V1 / "weights.safetensors"),
        load_frame(V1 / "rig.yaml").resized((16, 32)),
    )
    with safe_open(V1 / "tokens.safetensors", "pt") as file:
        assert json.loads(file.metadata()["cameras"]) == ["front"]
        torch.testing.assert_close(
            vit(vit.normalize(frame.images)).patches, file.get_tensor("patches"), atol=0.02, rtol=0
        )
        torch.testing.assert_close(frame.rig.intrinsics, file.get_tensor("intrinsics"))


def test_rig_file():
    frame = load_frame(V1 / "rig.yaml")
    np.testing.assert_allclose(frame.boxes, [[11.7, 0, 1.5, 4.4, 1.8, 1.6, 0.1, 3, 0]], atol=1e-6)
    np.testing.assert_allclose(frame.rig.project(frame.boxes[:, :3])[0], [[[16, 9]]], atol=1e-4)


def test_generated_scenes():
    frame = load_frame(V1 / "scenes", split="train")
    assert frame.rig.sizes == ((18, 32),) * 6 and frame.scene == "train-00000"
    annotations = json.loads((V1 / "scenes/v1.0-generated/sample_annotation.json").read_text())
    centres = frame.annotations.moved(frame.world_from_ego).values[:, :3]
    np.testing.assert_allclose(centres, [row["translation"] for row in annotations], atol=1e-6)


def test_a_later_format_is_refused(tmp_path, monkeypatch):
    vit = ViT.from_pretrained(V1 / "weights.safetensors")
    with monkeypatch.context() as patch:
        patch.setattr(native, "VERSION", 99)
        vit.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="Upgrade"):
        ViT.from_pretrained(tmp_path)


@torch.no_grad()
def test_heads_and_a_checkpoint_give_what_they_gave(monkeypatch):
    from vit_backbone.engine.loading import load_strictly, open_trained
    from vit_backbone.models.backbones.vit_backbone import ViTBackbone

    monkeypatch.chdir(V1)  # the heads name their ViT by a relative path
    frame, backbone = (
        load_frame("rig.yaml"),
        ViTBackbone("weights.safetensors", out_channels=4, conv_branch=None).eval(),
    )
    load_strictly(torch.nn.ModuleDict({"backbone": backbone}), open_trained("checkpoint.pth"))
    found = {
        "bev": load_head("bev.safetensors")([frame]),
        "path": load_head("planner.safetensors")([frame], ["left"], [None]),
        "maps": backbone(backbone.vit.normalize(frame.images))[0],
    }
    torch.testing.assert_close(found, load_file("outputs.safetensors"), atol=0.02, rtol=0)


def test_a_token_folder_still_fits_its_weights():
    encoder = MultiCameraEncoder(ViT.from_pretrained(V1 / "weights.safetensors"), 8, rays=True)
    (stored,), fresh = (
        open_tokens(V1 / "token_folder", split="train"),
        load_frame(V1 / "scenes").resized((16, 24)),
    )
    found, wanted = (encoder.encode_frames([frame]).tokens for frame in (stored, fresh))
    torch.testing.assert_close(found, wanted, atol=1e-2, rtol=0)
    found, wanted = (dict(vars(frame.annotations)) for frame in (stored, fresh))
    np.testing.assert_allclose(found.pop("values"), wanted.pop("values"), atol=1e-9)  # CPUs round differently
    np.testing.assert_equal(found, wanted)
