"""The shipped route config with a tiny random model, from stored tokens to waypoints."""

import numpy as np
import pytest
import torch
from tiny_vlms import save_tiny_smolvlm
from torch.testing import assert_close

from vit_backbone import InputError, load_frame, load_model, open_tokens

CONFIG = "vlm/kitti_route_smolvlm.py"
STRAIGHT = torch.tensor([[[[5.0 * (index + 1), 0] for index in range(6)]]])


def test_stored_tokens_train_resume_score_and_load(cli, scenes, tmp_path):
    weights = save_tiny_smolvlm(tmp_path / "tiny")
    cli("tokens", scenes, "--all", "--weights", weights, "--size", "54x96", "--blocks", 0, 1, "-o", "tokens")
    tiny = [
        f"model.pretrained={weights}",
        "model.image_size=(54,96)",
        "model.blocks=(0,)",
        "model.speed=exact",
    ]
    short = ["train_cfg.max_iters=4", "default_hooks.checkpoint.interval=2", "train_dataloader.batch_size=2"]
    run = cli("train", CONFIG, "--data", "tokens", "--work-dir", "run", "--cfg-options", *tiny, *short)
    halfway = load_model("run/iter_2.pth")
    assert cli("train", run["config"], "--resume", "run/iter_2.pth")["iterations"] == 4

    scores = cli("test", run["config"], "run/iter_4.pth")
    assert scores["route/routes"] == 9 * 8 and 0 < scores["route/blocked_routes"] < 9 * 8
    assert all(0 < scores[f"route/AUC{control}"] < 1 for control in ("", "_blank_images", "_shuffled_routes"))
    assert scores["route/AUC"] != scores["route/AUC_blank_images"]

    model = load_model("run/iter_4.pth")
    before, after = halfway.state_dict(), model.state_dict()
    changed = {name for name in after if not torch.equal(before[name], after[name])}
    assert changed == {name for name, parameter in model.named_parameters() if parameter.requires_grad}
    assert any("lora" in name for name in changed) and any(name.startswith("route.") for name in changed)
    assert (tmp_path / "run/iter_4.pth").stat().st_size < (
        tmp_path / "tiny/model.safetensors"
    ).stat().st_size / 2

    model.risk = 0.5  # which stops it partway
    answers = model([load_frame(scenes, split="val")], STRAIGHT)
    assert_close(model([open_tokens("tokens", split="val")[0]], STRAIGHT), answers, atol=1e-2, rtol=0)
    assert 0 < answers.stop.item() < 30
    assert_close(answers.waypoints, STRAIGHT.clamp(max=answers.stop.item()))
    reached = answers.blocked[0, 0, : round(answers.stop.item() / 2.5) + 1]
    assert (reached[:-1] < model.risk).all() and reached[-1] >= model.risk

    frame = load_frame(scenes, split="val")
    with pytest.raises(InputError, match="5 m from the one before"):
        model([frame], 2 * STRAIGHT)
    with pytest.raises(InputError, match="free must be"):
        model.loss([frame], STRAIGHT, torch.tensor([[np.nan]]))
    assert "load_model" in cli("predict", scenes, "--checkpoint", "run/iter_4.pth", fails=True)
