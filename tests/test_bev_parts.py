"""A BEV model from other people's parts, and from plain tensors."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import (
    ATTENTION,
    BEV,
    CENTRES,
    FEATURES,
    LIFT_SPLAT,
    VIT,
    random_frame,
    scramble,
    small_bev,
    small_vit,
)
from mmengine.registry import MODELS
from torch import nn
from torch.testing import assert_close

from vit_backbone import (
    BEVDetector,
    BEVGrid,
    CameraRig,
    CentreHead,
    InputError,
    LiftSplat,
    MultiCameraEncoder,
    load_frame,
    load_model,
)
from vit_backbone.datasets.scenes.write import write_scenes
from vit_backbone.evaluation.bev import BEVMetric
from vit_backbone.geometry.boxes import Boxes
from vit_backbone.geometry.poses import yaw_pose
from vit_backbone.models.bev.vehicle_head import vehicle_mask
from vit_backbone.openmmlab import ViTBackbone

PAGE = Path(__file__).parents[1] / "docs/reference/bev-parts.md"
RESNET = dict(type="mmdet.ResNet", depth=18, stem_channels=4, base_channels=4)
FPN = dict(type="mmdet.FPN", in_channels=[4, 8, 16, 32], out_channels=8, num_outs=5)


class LaneHead(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.layer = nn.Conv2d(dim, 1, 1)

    def loss(self, bev, targets):
        return {"loss_lanes": (self.layer(bev)[:, 0] - targets.lanes).square().mean()}

    def predict(self, bev):
        return {"lanes": self.layer(bev)[:, 0]}


def pinhole_frame(seed):
    frame = random_frame(seed, 3).resized((40, 64))
    rig = frame.rig
    return replace(frame, rig=CameraRig(rig.names, rig.intrinsics, rig.ego_from_camera, rig.sizes))


def as_item(frame):
    images = small_vit().normalize(frame.images)
    return dict(images=images, intrinsics=frame.rig.intrinsics, ego_from_camera=frame.rig.ego_from_camera)


def collated(items):
    return next(iter(torch.utils.data.DataLoader(items, len(items))))


@pytest.mark.slow
def test_the_docs_own_parts_train_resume_score_and_export(cli, tiny_weights):
    blocks = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE.read_text(), re.DOTALL))
    assert len(blocks["my_parts.py"].splitlines()) < 40
    for name, text in blocks.items():
        Path(name).write_text(text)
    scenes = write_scenes("scenes", train=1, val=1, frames=3, size=(126, 224))
    small = [
        f"model.backbone.pretrained={tiny_weights}",
        "model.backbone.blocks=(-1,)",
        "model.cell=1.6",
        "model.reach=24",
    ]
    small += ["model.dim=24", "model.image_size=(84,224)", "train_dataloader.dataset.augmentation=None"]
    train = [
        "train",
        "my_config.py",
        "--data",
        scenes,
        "--work-dir",
        "run",
        "--resume",
        "--cfg-options",
        *small,
    ]
    scores = []
    for steps in (2, 100):
        assert (
            cli(*train, "optim_wrapper.optimizer.lr=1e-2", f"train_cfg.max_iters={steps}")["iterations"]
            == steps
        )
        test = [
            "test",
            "run/my_config.py",
            f"run/iter_{steps}.pth",
            "--cfg-options",
            "test_dataloader.dataset.split=train",
        ]
        scores.append(cli(*test)["bev/vehicle_IoU"])
    assert scores[0] < 0.1 and scores[1] > 0.5
    cli("export", scenes, "--checkpoint", "run/iter_100.pth")
    frame = load_frame(scenes)
    feed = {name: image.numpy() for name, image in zip(frame.rig.names, frame.images)}
    (found,) = onnxruntime.InferenceSession("model.onnx").run(["vehicles"], feed)
    np.testing.assert_allclose(found, load_model("run/iter_100.pth").detect([frame])[0].vehicles, atol=1e-3)
    assert "my_parts" in sys.modules


@pytest.mark.parametrize(
    "parts",
    [
        dict(backbone=RESNET),
        dict(backbone=RESNET, neck=FPN, freeze_backbone=True),
        dict(backbone=FEATURES, neck=dict(type="mmdet.ChannelMapper", in_channels=[32], out_channels=8)),
        dict(backbone=dict(type="ViTBackbone", pretrained=None, vit=VIT, out_channels=4, conv_branch=None)),
    ],
)
def test_any_backbone_and_neck_learn_through_every_map(parts):
    model = MODELS.build(dict(type="BEVDetector", view=LIFT_SPLAT, **BEV, **parts))
    model.init_weights()
    sum(scramble(model).train().loss([random_frame(0, 3)]).values()).backward()
    assert model.encoder.backbone.stride == (8 if parts["backbone"] is FEATURES else 16)
    assert [name for name, p in model.named_parameters() if p.requires_grad and p.grad is None] == []
    frozen = {name.split(".")[2] for name, p in model.named_parameters() if not p.requires_grad}
    assert frozen == ({"backbone"} if parts.get("freeze_backbone") else set())


def test_a_backbones_own_pretrained_weights_are_loaded(tmp_path):
    torch.save(wanted := scramble(MODELS.build(RESNET)).state_dict(), tmp_path / "resnet.pth")
    model = small_bev(
        RESNET | dict(init_cfg=dict(type="Pretrained", checkpoint=str(tmp_path / "resnet.pth")))
    )
    model.init_weights()
    assert_close(model.encoder.backbone.backbone.state_dict(), wanted)


def test_merged_maps_keep_a_marker_in_its_token():
    class Pyramid(nn.Module):
        def forward(self, x):
            return [nn.functional.avg_pool2d(x[:, :1], stride, ceil_mode=True) for stride in (4, 16, 32)]

    images = torch.zeros(1, 3, 70, 100)
    images[..., 32:48, 80:96] = 1
    fine, same, coarse = small_bev(Pyramid()).encoder.backbone(images)[0].permute(2, 0, 1)
    assert fine.nonzero().tolist() == same.nonzero().tolist() == [[2, 5]] and coarse[2, 5] == coarse.max()


@pytest.mark.parametrize("parts", [dict(view=ATTENTION | dict(temporal=True)), dict(view=None, head=None)])
def test_a_data_loaders_tensors_give_what_frames_give(parts):
    model = small_bev(**parts).eval()
    frames = [
        replace(pinhole_frame(seed), seconds=10.0, world_from_ego=yaw_pose(1, 0, 0.1)) for seed in (0, 1)
    ]
    before = [replace(pinhole_frame(seed), seconds=seconds) for seed, seconds in ((2, 9.5), (3, 7.0))]
    items = []
    for frame, old in zip(frames, before):
        boxes = torch.cat([frame.boxes, torch.full((2, 9), torch.nan)])
        previous = as_item(old) | dict(previous_from_ego=frame.world_from_ego, seconds=10 - old.seconds)
        items.append(
            as_item(frame)
            | dict(previous=previous, targets=dict(boxes=boxes, labels=torch.tensor([0, 0, 0, -1, -1])))
        )
    batch = collated(items)
    torch.manual_seed(0)
    wanted = model.loss(frames, before)
    torch.manual_seed(0)
    assert_close(model.loss(**batch), wanted, atol=1e-3, rtol=1e-3)
    for found, expected in zip(model.detect(**batch), model.detect(frames, before)):
        np.testing.assert_allclose(found.boxes.values[:1], expected.boxes.values[:1], atol=1e-2)


def test_modules_serve_as_parts_and_each_prediction_carries_every_heads_output():
    grid = BEVGrid(8, 1)
    heads = [CENTRES, LaneHead(16), dict(type="ImageHead", layers=1)]
    model = BEVDetector(
        backbone=ViTBackbone(None, vit=VIT, out_channels=4, conv_branch=None),
        view=LiftSplat(16, grid),
        head=heads,
        token_dim=32,
        **BEV,
    )
    batch = collated([as_item(pinhole_frame(0)) | dict(targets=dict(lanes=torch.ones(16, 16)))] * 2)
    losses = model.loss(**batch)
    assert {"loss_heat", "loss_heat_2", "loss_lanes", "loss_depth"} <= set(losses)
    sum(losses.values()).backward()
    assert [name for name, p in model.named_parameters() if p.grad is None] == []
    _, found = model.eval().detect(**batch)
    assert found.lanes.shape == found["lanes"].shape == (16, 16) and found.boxes_2.shape[1] == 7
    assert LiftSplat(8, grid)(
        MultiCameraEncoder(small_vit(), 8).encode_frames([random_frame(0, 2)])
    ).shape == (1, 8, 16, 16)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (dict(segmentation=dict(type="VehicleMapHead")), "does not read segmentation"),
        (dict(view=LIFT_SPLAT | dict(temporal=True)), "view: LiftSplat.*'temporal'"),
        (dict(view="lift_splat"), "view must be a module, or a dict"),
        (dict(head=dict(type="Missing")), "no part is registered as 'Missing'"),
        (dict(head=dict(type="ImageHead")), "No head reads the view"),
        (dict(head=nn.Identity()), "needs the methods loss"),
        (dict(view=LiftSplat(16)), "another grid"),
        (dict(neck=FPN, freeze_backbone=True, feature_cache="cache"), "no neck"),
    ],
)
def test_what_no_part_reads_is_an_error(keys, message):
    with pytest.raises(InputError, match=message):
        small_bev(**keys)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (None, "needs targets"),
        (dict(boxes=torch.ones(1, 2, 9)), "integer labels"),
        (dict(boxes=torch.ones(1, 1, 7), labels=torch.tensor([[1]])), "the label 1, and the model 1 classes"),
        (dict(boxes=torch.zeros(1, 1, 7), labels=torch.tensor([[0]])), "positive size, or the label -1"),
    ],
)
def test_bad_targets_are_named(targets, message):
    with pytest.raises(InputError, match=message):
        small_bev().loss(**collated([as_item(pinhole_frame(0))]), targets=targets)


def test_a_lone_frame_and_nan_pixels_are_named():
    with pytest.raises(InputError, match=r"detect\(\[frame\]\)"):
        small_bev().detect(random_frame(0, 1))
    batch = collated([as_item(pinhole_frame(0))])
    batch["images"][0, 0, 0, 20, 30] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        small_bev(view=None, head=None).eval().detect(**batch)


def test_a_cache_tells_two_settings_of_one_backbone_apart(tmp_path):
    def features(cache, **keys):
        torch.manual_seed(0)
        backbone = nn.Sequential(nn.Conv2d(3, 4, 16, 16), nn.LeakyReLU(keys["slope"]))
        backbone[1].extra_repr = str
        model = small_bev(backbone, freeze_backbone=True, feature_cache=cache)
        return model.encoder.backbone(torch.ones(1, 3, 32, 32))

    features(tmp_path, slope=0.1)
    assert_close(features(tmp_path, slope=0.9), features(None, slope=0.9), atol=2e-3, rtol=0)


def test_unpadded_convolutions_keep_their_stride():
    assert small_bev(nn.Conv2d(3, 4, 20, 16)).encoder.backbone.stride == 16


def test_detecting_changes_nothing_in_a_model_that_trains():
    model = small_bev(nn.Sequential(nn.Conv2d(3, 4, 16, 16), nn.BatchNorm2d(4)))
    before = {key: value.clone() for key, value in model.state_dict().items()}
    model.detect([pinhole_frame(0)])
    model.stream()(pinhole_frame(0))
    assert_close(model.state_dict(), before)
    assert all(module.training for module in model.encoder.backbone.modules())


def test_a_batch_of_tensors_is_checked_and_scored():
    frame = pinhole_frame(0)
    batch, model = collated([as_item(frame)]), small_bev()
    with pytest.raises(InputError, match="not normalised"):
        model(**batch | dict(images=batch["images"].abs() * 100))
    with pytest.raises(InputError, match="does not read 'token'"):
        model(**batch, token=["a"])
    with pytest.raises(InputError, match="other classes"):
        small_bev(head=CentreHead(model.dim, model.grid, ["tram"]))
    (found,) = model.detect(**batch)
    found.update(boxes=frame.annotations, vehicles=vehicle_mask(frame.annotations, model.grid))
    metric, targets = BEVMetric(), dict(boxes=frame.boxes[None], labels=torch.zeros(1, 3, dtype=int))
    metric.process(batch | dict(targets=targets), [found])
    scores = metric.evaluate(1)
    assert scores["bev/AP_car"] == pytest.approx(1) and scores["bev/vehicle_IoU"] == 1
    metric.process(batch | dict(targets=targets), small_bev(head=dict(type="VehicleMapHead")).detect(**batch))
    assert list(metric.evaluate(1)) == ["bev/vehicle_IoU"]


def test_a_vehicle_is_known_in_any_spelling():
    for label, covers in (("Car", True), ("van", True), ("emergency_vehicle", True), ("car_park", False)):
        assert vehicle_mask(Boxes.of([[0, 0, 1, 4, 2, 2, 0, 0, 0]], [label]), BEVGrid(8)).any() == covers
