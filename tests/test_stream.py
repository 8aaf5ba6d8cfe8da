from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import ATTENTION, random_frame, scramble, small_bev

from vit_backbone import InputError, load_model
from vit_backbone.formats.heads import DEMO_HEAD
from vit_backbone.geometry.poses import yaw_pose


def test_a_stream_encodes_each_frame_once_and_forgets_at_a_gap_or_a_new_scene():
    model, passes = scramble(small_bev(view=ATTENTION | dict(temporal=True))), []
    moments = [
        ("a", 0, False),
        ("a", 0.5, True),
        ("a", 1, True),
        ("a", 9, False),
        ("b", 9.5, False),
        ("b", 10, True),
    ]
    frames = [
        replace(random_frame(index, 1, scene), seconds=seconds, world_from_ego=yaw_pose(index, 0, index / 9))
        for index, (scene, seconds, _) in enumerate(moments)
    ]
    wanted = [
        model.detect([frames[i]], [frames[i - 1] if follows else None])[0]
        for i, (*_, follows) in enumerate(moments)
    ]
    assert not np.allclose(wanted[1].boxes.scores[:5], model.detect([frames[1]])[0].boxes.scores[:5])
    model.encoder.backbone.register_forward_hook(lambda *_: passes.append(1))
    for found, expected in zip(map(model.stream(), frames), wanted):
        np.testing.assert_allclose(found.boxes.scores, expected.boxes.scores, atol=1e-6)
        np.testing.assert_allclose(found.boxes.values, expected.boxes.values, atol=1e-5)
    assert len(passes) == len(frames)


def test_load_model_opens_a_head_file_and_says_what_a_checkpoint_needs(tmp_path):
    model = load_model(DEMO_HEAD)
    assert model.classes == ("car", "truck", "pedestrian") and not model.training
    torch.save({"state_dict": {"weight": torch.ones(1)}}, tmp_path / "iter_1.pth")
    with pytest.raises(InputError, match="config="):
        load_model(tmp_path / "iter_1.pth")
