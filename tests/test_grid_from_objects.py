"""View transforms that start from an image head's objects, as BEVDetector builds them by default."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import learn_by_heart, random_frame, small_vit
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.registry import MODELS
from test_image_head import MODEL as IMAGE_MODEL
from test_image_head import best_two, cars, forward_rig
from torch.testing import assert_close

from vit_backbone import Frame, InputError, LiftSplat, load_model
from vit_backbone.engine.head_start import start_from_head
from vit_backbone.formats.heads import open_head, save_head
from vit_backbone.formats.onnx import export_bev
from vit_backbone.geometry.boxes import Boxes
from vit_backbone.geometry.poses import yaw_pose
from vit_backbone.models.architecture import architecture_of
from vit_backbone.models.bev.vehicle_head import vehicle_mask

MODEL = IMAGE_MODEL | dict(
    x_range=(-4, 28),
    y_range=(-12, 12),
    cell=1,
    head=[dict(type="CentreHead", temporal=True), dict(type="VehicleMapHead")],
)


@pytest.fixture(scope="module", params=["LiftSplat", "BEVCrossAttention"])
def config(request, tmp_path_factory):
    torch.manual_seed(0)
    small_vit(depth=1).save_pretrained(folder := tmp_path_factory.mktemp("vit"))
    backbone = dict(type="ViTFeatures", pretrained=str(folder))
    return MODEL | dict(backbone=backbone, view=dict(type=request.param))


@pytest.fixture(scope="module")
def learned(config):
    torch.manual_seed(0)
    image = torch.randint(256, (3, 48, 96), dtype=torch.uint8)
    boxes = cars((8.5, 3.5), (12.5, -4.5), yaw=2.0)
    frame = Frame((image,), forward_rig(), boxes, np.eye(4), seconds=0.0)
    model = MODELS.build(config)
    learn_by_heart(model, frame, 250)
    return model.eval(), frame


def test_it_learns_places_headings_and_the_map(learned):
    model, frame = learned
    np.testing.assert_allclose(best_two(model, frame)[:, :7], frame.annotations.values[:, :7], atol=0.3)
    found, wanted = model.detect([frame])[0].vehicles > 0.5, vehicle_mask(frame.annotations, model.grid)
    assert (found & wanted).sum() > 0.8 * (found | wanted).sum()


@given(st.integers(0, 3), st.integers(-1, 1))
@settings(max_examples=4)
def test_what_it_learned_at_one_place_holds_at_another(learned, forward, left):
    model, frame = learned
    moved = frame.moved(yaw_pose(2 * forward, 2 * left, 0))
    np.testing.assert_allclose(best_two(model, moved)[:, :7], moved.annotations.values[:, :7], atol=0.3)


def test_a_longer_lens_puts_the_same_picture_farther_away(learned):
    model, frame = learned
    longer = best_two(model, replace(frame, rig=forward_rig(90)))
    np.testing.assert_allclose(longer[:, :2], [[12.75, 3.5], [18.75, -4.5]], atol=1.2)


def test_a_sample_depends_on_neither_batch_mates_nor_camera_order(learned):
    model, frames = learned[0], [random_frame(1, 3), learned[1]]
    with torch.no_grad():
        for frame, together in zip(frames, model(frames)):
            assert_close(model([frame.select(frame.rig.names[::-1])])[0], together, atol=2e-3, rtol=0)


def test_velocities_come_from_the_frame_before_or_are_unknown(learned):
    model, before = learned
    frame = replace(before, world_from_ego=yaw_pose(3 * np.cos(2), 3 * np.sin(2), 0), seconds=0.5)
    stream, wanted = model.stream(), [[6 * np.cos(2), 6 * np.sin(2)]] * 2
    assert np.isnan(stream(before).boxes.values[:, 7:]).all()
    np.testing.assert_allclose(stream(frame).boxes.values[:2, 7:], wanted, atol=0.8)
    np.testing.assert_allclose(best_two(model, frame, before)[:, 7:], wanted, atol=0.8)


@pytest.mark.parametrize("annotated", [True, False])
def test_every_parameter_gets_a_finite_gradient_under_autocast(config, annotated):
    model, frame = MODELS.build(config | dict(freeze_backbone=False)), random_frame(0, 3)
    with torch.autocast("cpu"):
        losses = model.loss([frame if annotated else replace(frame, annotations=Boxes.of())])
    sum(losses.values()).backward()
    assert "loss_heat_image" in losses
    assert [
        name for name, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()
    ] == []


def test_a_head_file_opens_and_takes_a_new_class(learned, config, tmp_path):
    model, frame = learned
    save_head(model, config, path := tmp_path / "head.safetensors")
    wider = MODELS.build(config := config | dict(classes=("bus", "car"))).eval()
    assert "start untrained: bus" in start_from_head(wider, architecture_of(config), open_head(path), False)
    for other in (load_model(path), wider):
        np.testing.assert_allclose(best_two(other, frame), best_two(model, frame), atol=0.05)
        assert set(other.detect([frame])[0].boxes.labels[:2]) == {"car"}


@pytest.mark.slow
def test_the_exported_graph_gives_the_boxes_and_the_map(learned, config, tmp_path):
    (model, frame), path = learned, tmp_path / "bev.onnx"
    assert not export_bev(model, frame, path, calibration_input=True)["tensorrt_obstacles"]
    moved = frame.moved(yaw_pose(4, 2, 0))
    feed = {key: getattr(moved.rig, key).float().numpy() for key in ("intrinsics", "ego_from_camera")}
    boxes, _, _, vehicles = onnxruntime.InferenceSession(path).run(
        None, feed | {"front": frame.images[0].numpy()}
    )
    (wanted,) = model.detect([moved])
    np.testing.assert_allclose(boxes[:2], wanted.boxes.values[:2, :7], atol=0.01)
    np.testing.assert_allclose(vehicles, wanted.vehicles, atol=0.01)


def test_load_from_hands_a_trained_image_head_to_the_view(cli, scenes, tiny_weights):
    small = [f"model.backbone.pretrained={tiny_weights}", "model.backbone.blocks=(-1,)", "model.cell=3.2"]
    small += ["model.image_size=(42,112)", "train_cfg.max_iters=1", "param_scheduler=None"]
    for name, more in (
        ("objects", []),
        ("lift-splat", ["load_from=objects/iter_1.pth", "optim_wrapper.optimizer.lr=0"]),
    ):
        cli(
            "train",
            f"bev/kitti_{name}_vit-s.py",
            "--data",
            scenes,
            "--work-dir",
            name,
            "--cfg-options",
            *small,
            *more,
        )
    first, second = (load_model(f"{name}/iter_1.pth") for name in ("objects", "lift-splat"))
    assert_close(second.view.objects.head.state_dict(), first.heads[0].state_dict())


def test_without_a_box_head_or_with_depth_bins_each_token_learns_its_distance(config):
    for change in (dict(head=dict(type="VehicleMapHead")), dict(view=config["view"] | dict(depth_bins=8))):
        assert "loss_depth" in MODELS.build(config | change).loss([random_frame(0, 1)])


def test_mistakes_name_their_fix(config):
    with pytest.raises(InputError, match="needs the classes"):
        LiftSplat(objects=dict(type="ImageHead"))
    with pytest.raises(InputError, match="must be an ImageHead"):
        MODELS.build(config | dict(view=config["view"] | dict(objects=dict(type="CentreHead"))))
