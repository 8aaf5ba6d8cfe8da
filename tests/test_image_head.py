"""The BEV model that finds objects in each image and lifts them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import learn_by_heart, random_frame, small_vit
from hypothesis import given
from hypothesis import strategies as st
from mmengine.registry import MODELS
from torch.testing import assert_close

from vit_backbone import CameraRig, Frame, InputError, load_frame, load_model
from vit_backbone.engine.head_start import start_from_head
from vit_backbone.evaluation.nuscenes import Truth, recall_and_precision, score
from vit_backbone.formats.heads import open_head, save_head
from vit_backbone.geometry.boxes import Boxes
from vit_backbone.geometry.frame import ImageEdit
from vit_backbone.geometry.poses import yaw_pose
from vit_backbone.geometry.rig import stack_rigs
from vit_backbone.models.architecture import architecture_of
from vit_backbone.models.backbones.features import ResNetFeatures
from vit_backbone.models.bev.augmentation import Augmentation
from vit_backbone.models.bev.box_code import Detections
from vit_backbone.models.bev.image_head.assignment import assign
from vit_backbone.models.bev.image_head.merging import merge
from vit_backbone.models.bev.image_head.rays import LOG_CELLS, Rays
from vit_backbone.models.bev.motion import with_velocities
from vit_backbone.models.bev.records import Targets, box_tensors

CPU = torch.device("cpu")
FORWARD = [[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 1.5], [0, 0, 0, 1]]


def forward_rig(focal=60.0):
    return CameraRig(["front"], [[[focal, 0, 47.5], [0, focal, 23.5], [0, 0, 1]]], [FORWARD], [(48, 96)])


def rays_of(rig, shape=(12, 24)):
    return Rays.through(stack_rigs([rig], CPU, torch.float64), shape, 4)


def cars(*places, yaw=0.0, **fields):
    values = [[x, y, 0.8, 4, 2, 1.6, yaw, np.nan, np.nan] for x, y in places]
    return Boxes.of(values, ["car"] * len(places), **fields)


def described(rig, boxes):
    return rays_of(rig).describe(torch.tensor(boxes.values[0]).expand(1, 1, 288, -1)).view(12, 24, -1)


@given(st.integers(0, 999), st.floats(-3.1, 3.1), st.booleans())
def test_a_description_gives_its_box_back(seed, yaw, mirror):
    rig = random_frame(seed, 2).rig.moved(np.diag([1.0, -1 if mirror else 1, 1, 1]))
    rays = rays_of(rig, (3, 4))
    rest = torch.tensor([4, 2, 1.6, yaw]).double().expand(1, 2, 12, -1)
    boxes = torch.cat([rays.origin + 9 * rays.direction + 0.7, rest], -1)
    assert_close(rays.boxes(rays.describe(boxes)), boxes, atol=1e-4, rtol=0)


@given(st.floats(-3, 3), st.floats(-3, 3), st.booleans())
def test_a_description_depends_on_the_image_and_not_on_the_ego_frame(yaw, turn, mirror):
    move = yaw_pose(3, -2, turn) @ np.diag([1.0, -1 if mirror else 1, 1, 1])
    boxes = cars((12, 3), yaw=yaw)
    assert_close(described(forward_rig().moved(move), boxes.moved(move)), described(forward_rig(), boxes))


def test_a_flipped_image_shows_the_mirrored_box():
    frame = Frame((torch.zeros(3, 48, 96, dtype=torch.uint8),), forward_rig())
    flipped = frame.edited([ImageEdit((48, 96), (48, 96), flip=True)]).rig
    assert_close(described(flipped, cars((12, 3), yaw=0.4)), described(frame.rig, cars((12, -3), yaw=-0.4)))


def test_twice_the_focal_length_at_twice_the_distance_looks_the_same():
    near, far = (described(forward_rig(f), cars((x, 0)))[6, 12, LOG_CELLS] for f, x in ((60, 12), (120, 24)))
    assert near.exp().item() == pytest.approx(1.6 * 60 / 12 / 4, rel=0.02) == far.exp().item()


def test_a_near_box_hides_a_far_one_and_a_thin_one_still_has_a_cell():
    boxes = cars((14, 0), (6, 0), (-9, 0), (60, 30))
    boxes.values[1, 2:6] = 1.5, 4, 3, 3
    rays = Rays.through(stack_rigs([forward_rig()], CPU), (12, 24), 4)
    box, heat, share = assign(
        rays,
        torch.ones(1, 1, 288, dtype=bool),
        Targets(box_tensors([boxes], ["car"]), mask=torch.ones(1, 4, dtype=bool)),
    )
    assert set(box[heat > 0].tolist()) == set(box[heat == 1].tolist()) == {1, 3}
    assert share.sum().item() == pytest.approx(2)
    assert (heat * (box == 3)).argmax() % 24 == (47.5 - 60 * 30 / 60 + 0.5) // 4


def test_one_object_at_two_distances_merges_and_its_neighbours_stay():
    boxes = torch.tensor(cars((30, 0), (33, 0), (30, 2.5), (40, 0), (30, 0)).values).float()[None]
    found = Detections(boxes, torch.tensor([[0, 0, 0, 0, 1]]), torch.tensor([[0.8, 0.8, 0.7, 0.6, 0.5]]))
    boxes, _, scores = merge(found, torch.zeros(1, 5, 3))
    assert (scores[0] > 0).tolist() == [True, False, True, True, True]
    assert boxes[0, 0, :2].tolist() == pytest.approx([31.5, 0])


def test_velocities_come_from_the_matching_box():
    now, before = cars((10, 0), (10, 3), (-20, 9)), cars((10.1, 3), (5, 0))
    velocities = with_velocities(now, before, 0.5).values[:, 7:]
    np.testing.assert_allclose(velocities, [[10, 0], [0, 0], [np.nan, np.nan]], atol=0.15)


def test_an_unknown_velocity_is_scored_as_standing_still():
    truth = cars((10, 0))
    truth.values[:, 7:] = 3, 4
    scores = score({"a": Truth(truth, np.zeros(2))}, {"a": cars((10, 0))}, ["car"])
    assert scores.per_class["car"]["AVE"] == pytest.approx(5)


def test_recall_and_precision_count_sure_boxes_within_reach():
    truth = Truth(
        cars((10, 0), (10, 5), (20, 0), (10, -9), (45, 0)), np.zeros(2), ignored_boxes=cars((5, 20))
    )
    places = (11, 0), (10.5, 0), (10, 5), (20, 3), (45, 0), (5, 20)  # a hit, again, unsure, off, far, ignored
    found = cars(*places, scores=[0.9, 0.8, 0.2, 0.9, 0.9, 0.9])
    assert recall_and_precision([truth], [found], "car", 0.3, 30) == pytest.approx((1 / 4, 1 / 3))


def test_variants_bound_how_many_images_a_frame_has():
    frame, rng = random_frame(0, 1), np.random.default_rng(0)
    augment = Augmentation(zoom=(0.7, 1.3), image_flip=True, image_shift=0.1, variants=2)
    frames = [augment([frame], (40, 64), rng)[0] for _ in range(20)]
    assert len({f.images[0].numpy().tobytes() for f in frames}) == 2
    assert {bool(f.rig.intrinsics[0, 0, 0] < 0) for f in frames} == {False, True}
    with pytest.raises(InputError, match="variants"):
        Augmentation(variants=0)


def test_one_camera_keeps_that_cameras_variant():
    frame, rng = random_frame(0, 3), np.random.default_rng(0)
    augment = Augmentation(zoom=(0.7, 1.3), variants=1)
    (whole,) = augment([frame], (40, 64), rng)
    singles = [replace(augment, one_camera=True)([frame], (40, 64), rng)[0] for _ in range(12)]
    assert {single.rig.names for single in singles} == {(name,) for name in frame.rig.names}
    assert all(single.images[0].equal(whole.select(single.rig.names).images[0]) for single in singles)


def test_sources_join_and_labels_are_renamed(data):
    from mmengine.registry import DATASETS

    from vit_backbone.engine.configs import load_config
    from vit_backbone.engine.frame_dataset import use_frames

    path = str(data / "nuscenes-sample")
    plain = dict(type="FrameDataset", path=path, classes=["car"], image_size=(32, 64))
    renamed = dict(type="RepeatDataset", times=2, dataset=dict(plain, rename=dict(truck="car")))
    joined = DATASETS.build(dict(type="ConcatDataset", datasets=[plain, renamed]))
    old, new = (joined[index]["frame"].annotations.labels for index in (0, 2))
    assert len(joined) == 3 and "truck" in old and (new == np.where(old == "truck", "car", old)).all()
    with pytest.raises(InputError, match="joins datasets"):
        use_frames(load_config("bev/real_objects_vit-s.py"), path)


def test_resnets_fine_features_add_to_the_plain_ones():
    fine, images = ResNetFeatures(None, fine=True), torch.randn(1, 3, 40, 56)
    plain = ResNetFeatures(None)
    plain.load_state_dict(fine.state_dict())
    assert fine(images).shape == (1, 3, 4, fine.width) and fine.setting != plain.setting
    assert_close(fine(images)[..., :1024], plain(images))


MODEL = dict(
    type="BEVDetector",
    classes=("car",),
    image_size=(48, 96),
    token_dim=32,
    dim=16,
    head=dict(type="ImageHead", layers=1),
    freeze_backbone=True,
)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    torch.manual_seed(0)
    small_vit(depth=1).save_pretrained(folder := tmp_path_factory.mktemp("vit"))
    return MODEL | dict(backbone=dict(type="ViTFeatures", pretrained=str(folder)))


@pytest.fixture(scope="module")
def learned(config):
    torch.manual_seed(0)
    image = torch.randint(256, (3, 48, 96), dtype=torch.uint8)
    frame = Frame((image,), forward_rig(), cars((8, 3), (12, -4), yaw=2.0), np.eye(4), seconds=0.0)
    model = MODELS.build(config)
    learn_by_heart(model, frame, 250)
    return model.eval(), frame


def best_two(model, *frames):
    values = model.detect(*([frame] for frame in frames))[0].boxes.values[:2]
    return values[np.argsort(-values[:, 1])]


def test_it_learns_places_and_headings_which_hold_on_another_rig(learned):
    model, frame = learned
    np.testing.assert_allclose(best_two(model, frame)[:, :7], frame.annotations.values[:, :7], atol=0.4)
    turned = frame.moved(yaw_pose(20, 1, -0.7))
    np.testing.assert_allclose(best_two(model, turned)[:, :7], turned.annotations.values[:, :7], atol=0.4)
    longer = best_two(model, replace(frame, rig=forward_rig(90)))
    np.testing.assert_allclose(longer[:, :2], [[12, 3], [18, -4]], atol=1)
    row, column = divmod(model([frame])[0].abs().sum(0).argmax().item(), 128)
    assert np.abs(0.8 * np.array([column, row]) - 50.8 - frame.annotations.values[:, :2]).max(1).min() < 1.5


def test_batch_mates_change_nothing(learned):
    model, frame = learned
    alone, batched = model.detect([frame])[0].boxes, model.detect([random_frame(1, 3), frame])[1].boxes
    np.testing.assert_allclose(batched.values[:2], alone.values[:2], atol=1e-3)


def test_a_stream_gives_the_velocities_that_detect_gives(learned):
    model, before = learned
    frame = replace(before, world_from_ego=yaw_pose(3 * np.cos(2), 3 * np.sin(2), 0), seconds=0.5)
    wanted = model.detect([frame], [before])[0].boxes.values[:2]
    np.testing.assert_allclose(wanted[:, 7:], [[6 * np.cos(2), 6 * np.sin(2)]] * 2, atol=0.8)
    stream = model.stream()
    assert np.isnan(stream(before).boxes.values[:, 7:]).all()
    np.testing.assert_allclose(stream(frame).boxes.values[:2], wanted)
    for change in (dict(seconds=9.0), dict(seconds=9.5, scene="other")):
        assert np.isnan(stream(replace(frame, **change)).boxes.values[:, 7:]).all()


def test_a_head_file_opens_and_takes_a_new_class(learned, config, tmp_path):
    model, frame = learned
    save_head(model, config, path := tmp_path / "head.safetensors")
    wider = MODELS.build(config := config | dict(classes=("bus", "car"))).eval()
    assert "start untrained: bus" in start_from_head(wider, architecture_of(config), open_head(path), False)
    for other in (load_model(tmp_path / "head.safetensors"), wider):
        np.testing.assert_allclose(best_two(other, frame), best_two(model, frame), atol=0.05)
        assert set(other.detect([frame])[0].boxes.labels[:2]) == {"car"}


def test_an_ignored_region_is_no_background(learned):
    model, frame = learned
    unlabelled = replace(frame, annotations=Boxes.of())
    ignored = replace(unlabelled, ignored_regions=(np.array([[0.0, 0, 95, 47]]),))
    assert model.loss([unlabelled])["loss_heat"] > 1 and sum(model.loss([ignored]).values()) == 0


def test_the_head_for_real_images_finds_the_near_car_of_an_unseen_scene(data, cli):
    head = Path(__file__).parents[1] / "heads/real_vit-s.safetensors"
    result = cli("predict", data / "nuscenes-sample", "--checkpoint", head)
    assert "non-commercial" in result["notice"] and head.stat().st_size < 5e6
    found = [box["centre"][:2] for box in result["frames"][0]["boxes"] if box["label"] == "car"]
    truth = load_frame(data / "nuscenes-sample").annotations
    (near,) = (xy for xy in truth.values[truth.labels == "car", :2] if np.hypot(*xy) < 30)
    (ours,) = (xy for xy in found if np.hypot(*xy) < 30)
    assert np.hypot(*(ours - near)) < 2  # what the scores count as found


def test_a_rolled_camera_is_refused_unless_the_head_is_for_one(config):
    rig, images = forward_rig(), (torch.zeros(3, 48, 96, dtype=torch.uint8),)
    upside_down = rig.ego_from_camera @ torch.tensor([-1.0, -1, 1, 1]).diag().to(rig.ego_from_camera)
    frame = Frame(images, CameraRig(rig.names, rig.intrinsics, upside_down, rig.sizes))
    with pytest.raises(InputError, match="front is rolled by 180.*upright=False"):
        MODELS.build(config).detect([frame])
    assert len(MODELS.build(config | dict(head=dict(type="ImageHead", upright=False))).detect([frame])) == 1
