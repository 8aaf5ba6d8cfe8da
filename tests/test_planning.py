import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import random_frame, small_vit
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from vit_backbone import InputError, WaypointPlanner, open_frames
from vit_backbone.datasets.drives import (
    Drive,
    RecentFrames,
    plannable,
    read_drive,
)
from vit_backbone.datasets.frames.record import FrameRecord
from vit_backbone.datasets.scenes.capture import Scene
from vit_backbone.datasets.scenes.write import write_scenes
from vit_backbone.evaluation.planning import collisions, constant_velocity, score_plans
from vit_backbone.geometry.boxes import Boxes
from vit_backbone.geometry.poses import yaw_pose

AHEAD = np.column_stack([np.arange(1, 7) * 2.0, np.zeros(6)])


@pytest.fixture(scope="module")
def drives(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("drives") / "set", 2, 4, 9, size=(36, 64))


def test_a_drive_read_from_the_tables_is_the_generated_route(drives):
    frames = open_frames(drives, split="val")
    assert plannable(frames) == [1, 2, 10, 11, 19, 20, 28, 29]
    for number in range(4):
        world, drive = Scene(0, "val", number, 9, (36, 64)).world, read_drive(frames, 9 * number + 1)
        poses = [np.linalg.inv(world.scene_from_ego(0.5)) @ world.scene_from_ego(t / 2) for t in range(8)]
        np.testing.assert_allclose(drive.waypoints, [pose[:2, 3] for pose in poses[2:]], atol=1e-5)
        np.testing.assert_allclose(drive.state[:2], -2 * poses[0][:2, 3], atol=1e-5)
        assert drive.state[0] > 2 and not collisions(drive.waypoints, drive.obstacles).any()


def on_a_bend(seconds):
    """At 5 m/s, on a circle of 50 m to the left."""
    return yaw_pose(50 * np.sin(seconds / 10), 50 - 50 * np.cos(seconds / 10), seconds / 10)


def log(times):
    """A drive round the bend, with a car that goes along the world's x axis at 2 m/s."""
    blank = FrameRecord("", "a", 0, (), random_frame(0, 1).rig, None, Boxes.of())
    return [
        replace(
            blank,
            seconds=1.6e9 + t,
            world_from_ego=on_a_bend(t),
            annotations=Boxes.of([[2 * t, 0, 1, 4, 2, 2, 0, 2, 0]], ["car"]).moved(
                on_a_bend(t), inverse=True
            ),
        )
        for t in times
    ]


@pytest.mark.parametrize("rate, tolerance", [(1, 0.13), (2, 1e-5), (3, 0.02), (10, 1e-5), (29.97, 1e-3)])
def test_logs_at_any_rate_give_the_same_drive(rate, tolerance):
    times = np.arange(0, 6.001, 1 / rate)
    frames = log(times)
    indices = plannable(frames)
    assert indices == [i for i, t in enumerate(times) if 0.499 < t < times[-1] - 2.999]
    for index in (indices[0], indices[-1]):
        drive, later = read_drive(frames, index), times[index] + np.arange(1, 7) / 2
        np.testing.assert_allclose(
            drive.waypoints, [on_a_bend(t / 2)[:2, 3] for t in range(1, 7)], atol=tolerance
        )
        np.testing.assert_allclose(drive.state, [4.9979169, -0.12497396, 0.1], atol=2 * tolerance)
        other = [np.linalg.inv(on_a_bend(times[index])) @ [2 * t, 0, 1, 1] for t in later]
        np.testing.assert_allclose(np.array(drive.obstacles)[:, 0, :2], np.array(other)[:, :2], atol=1e-5)


def test_a_quick_log_is_read_once():
    reads = []

    class Counted(list):
        def __getitem__(self, index):
            reads.append(index)
            return super().__getitem__(index)

    frames = log(np.arange(0, 4, 0.1))
    recent = RecentFrames(Counted(frames))
    for index in plannable(frames):
        np.testing.assert_equal(vars(read_drive(recent, index)), vars(read_drive(frames, index)))
    assert sorted(reads) == list(range(40))


def test_frames_near_2_hz_are_not_resampled_and_gaps_are_not_bridged():
    times = [0, 0.5, 0.9, 1.4, 1.9, 2.4, 2.9, 3.4]
    assert plannable(log(times)) == [1]
    np.testing.assert_allclose(read_drive(log(times), 1).waypoints[0], on_a_bend(0.4)[:2, 3], atol=1e-9)
    for rate in (2, 10):
        assert plannable(log([t for t in np.arange(0, 6, 1 / rate) if not 2.5 < t < 3.4])) == []


def test_constant_velocity_is_right_until_the_car_brakes():
    for path, error in ((AHEAD, 0), (AHEAD.clip(max=8), 4)):
        drive = Drive("straight", np.array([4.0, 0, 0]), path, [np.zeros((0, 9))] * 6)
        assert score_plans([drive], [constant_velocity(drive)])["L2_at_3s"] == error


@given(st.floats(-6, 6), st.floats(-5, 5), st.floats(-3, 3), st.floats(-3, 3))
def test_collisions_agree_with_opencv(x, y, yaw, heading):
    import cv2

    step = np.array([np.cos(heading), np.sin(heading)])
    ego, other = (tuple(2.3 * step), (4.084, 1.85), np.degrees(heading)), ((x, y), (5, 2), np.degrees(yaw))
    expected = cv2.rotatedRectangleIntersection(ego, other)[0] != cv2.INTERSECT_NONE
    assert collisions(step[None], [np.array([[x, y, 0, 5, 2, 2, yaw, 0, 0]])])[0] == expected


def test_scores_under_both_protocols():
    wall, turn = np.array([[13.0, 3, 0, 1, 1, 1, 0, 0, 0]]), AHEAD * [1, 0] + AHEAD[:, ::-1] / 4
    drive = Drive("straight", np.zeros(3), AHEAD, [wall] * 6)
    scores = score_plans([drive], [{"straight": turn}])
    assert (scores["L2_at_3s"], scores["L2_up_to_3s"], scores["L2_at_1s"]) == (3, 1.75, 1)
    assert (scores["collision_at_2s"], scores["collision_at_3s"]) == (0, 1) and "junction_obeys" not in scores
    junction = Drive("left", np.zeros(3), turn, [wall[:0]] * 6)
    plans = {"left": turn, "straight": AHEAD, "right": turn * [1, -1]}
    assert score_plans([junction] * 2, [plans, plans | {"right": AHEAD}])["junction_obeys"] == 0.5


def test_a_plan_does_not_depend_on_its_batch_mates():
    planner = WaypointPlanner(small_vit(), image_size=(32, 48), dim=16, pool=2).eval()
    frames, state = [random_frame(0, 2), random_frame(1, 4)], np.array([5, 0, 0.0])
    both = planner(frames, ["left", "right"], [None, state])
    assert_close(both[0], planner.alternatives(frames[0], ["right", "left"], None)[1], atol=1e-4, rtol=0)
    assert_close(both[1:], planner(frames[1:], ["right"], [state]), atol=1e-4, rtol=0)
    assert not torch.allclose(both[1:], planner(frames[1:], ["right"], [None]), atol=1e-3)
    planner.train()(frames, ["left", "right"], [None, None]).sum().backward()
    assert all(p.grad is not None for p in planner.parameters())


def test_a_planner_takes_its_streams_from_the_config_and_plain_tensors():
    streams = dict(vision=dict(type="TokenResampler", tokens=3), route=dict(type="RouteEncoder", dim=8))
    streams |= dict(navigation=None, weather=torch.nn.Linear(2, 5))
    planner = WaypointPlanner(small_vit(), streams=streams, widths=dict(weather=5), dim=16).eval()
    rig = random_frame(0, 2).resized((32, 48)).rig
    batch = dict(images=torch.randn(1, 2, 3, 32, 48), navigation=["left"], weather=torch.randn(1, 1, 2))
    batch |= dict(
        intrinsics=rig.intrinsics[None], ego_from_camera=rig.ego_from_camera[None], route=torch.randn(1, 4, 2)
    )
    for name in ("images", "route", "weather"):
        assert not torch.allclose(planner(**batch), planner(**batch | {name: batch[name] + 3}), atol=1e-3)
    planner(**batch, waypoints=torch.zeros(1, 6, 2), mode="loss")["loss_path"].backward()
    assert all(p.grad is not None for p in planner.parameters())
    with pytest.raises(InputError, match="needs the input 'route'"):
        planner(**batch | dict(route=None))
    with pytest.raises(InputError, match="no stream 'rout'"):
        planner(**batch, rout=batch["route"])
    with pytest.raises(InputError, match="'route' needs an encoder"):
        WaypointPlanner(streams=["route"])


@pytest.mark.parametrize(
    "name, streams", [("vit-s", "vision,navigation"), ("r50", "vision"), ("vit-s", "ego_state")]
)
def test_train_score_and_predict(cli, drives, tiny_weights, name, streams):
    small = [f"model.streams=[{streams}]", "model.image_size=(28,56)", "train_cfg.max_iters=2"]
    small += ["param_scheduler=None", "train_dataloader.batch_size=2"]
    if name == "vit-s":
        small += [f"model.backbone.pretrained={tiny_weights}", "model.backbone.blocks=(-1,)"]
    cli("train", f"planning/scenes_{name}.py", "--data", drives, "--work-dir", "run", "--cfg-options", *small)
    config = f"run/scenes_{name}.py"
    scores = cli("test", config, "run/iter_2.pth")
    assert scores["plan/frames"] == 8 and scores["plan/constant_velocity_L2_at_1s"] < scores["plan/L2_at_1s"]
    trained = ["predict", drives, "--frame", 1, "--config", config, "--checkpoint", "run/iter_2.pth"]
    result = cli(*trained, "--command", "left")
    assert np.shape(result["frames"][0]["waypoints"]) == (6, 2) and Path(result["picture"]).exists()
    assert "--command" in cli(*trained, fails=True)


def test_a_head_file_is_scored_beside_constant_velocity(drives, scenes):
    tool = runpy.run_path(str(Path(__file__).parents[1] / "tools/score_planner.py"))["score_planner"]
    planner = WaypointPlanner(streams=("ego_state",), dim=16).eval()
    frames = open_frames(drives, split="train")
    own, baseline = tool(planner, frames)
    ends = [(3 * d.state[:2], d.waypoints[-1]) for d in (read_drive(frames, i) for i in (1, 2, 10, 11))]
    assert baseline["L2_at_3s"] == pytest.approx(np.mean([np.linalg.norm(a - b) for a, b in ends]))
    assert own["frames"] == 4 and own["L2_at_1s"] > baseline["L2_at_1s"]
    with pytest.raises(InputError, match="3.5 seconds"):
        tool(planner, open_frames(scenes))


def test_short_scenes_are_refused(cli, scenes):
    blind = ["--cfg-options", "model.streams=[ego_state]"]
    assert "--frames 10" in cli("train", "planning/scenes_vit-s.py", "--data", scenes, *blind, fails=True)


def test_the_shipped_planner_takes_the_turn_it_is_told():
    from vit_backbone.datasets.drives import command_of
    from vit_backbone.datasets.scenes.example import generated_frames
    from vit_backbone.formats.heads import DEMO_PLANNER, load_head

    frame, _, state = generated_frames(0)
    commands = ["left", "straight", "right"]
    with torch.no_grad():
        paths = load_head(DEMO_PLANNER).alternatives(frame, commands, state).numpy()
    assert [command_of(path) for path in paths] == commands


def test_a_log_without_times_is_refused():
    with pytest.raises(InputError, match="Give it `seconds`"):
        plannable([replace(record, seconds=None) for record in log(range(8))])


def test_a_route_in_place_of_a_command_gives_one_plan():
    planner = WaypointPlanner(streams=dict(navigation=dict(type="RouteEncoder")), dim=16).eval()
    (found,) = planner(navigation=(route := torch.rand(1, 5, 2)), mode="predict")
    assert_close(torch.from_numpy(found["plans"]["route"]), planner(navigation=route)[0])
