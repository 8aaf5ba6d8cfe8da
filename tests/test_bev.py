from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import (
    ATTENTION,
    BEV_VARIANTS,
    CENTRES,
    LIFT_SPLAT,
    LOOKING_FORWARD,
    QUERIES,
    VEHICLES,
    camera_tokens,
    learn_by_heart,
    random_frame,
    random_rig,
    scramble,
    small_bev,
)
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from vit_backbone import BEVCrossAttention, BEVGrid, CameraRig, Frame, config_path
from vit_backbone.datasets.scenes.write import write_scenes
from vit_backbone.geometry.boxes import Boxes, ray_distances
from vit_backbone.geometry.poses import yaw_pose
from vit_backbone.models.backbones.features import ResNetFeatures
from vit_backbone.models.bev.augmentation import Augmentation, fit
from vit_backbone.models.bev.box_code import encode
from vit_backbone.models.bev.centre_head import CentreHead
from vit_backbone.models.bev.depth import object_distances
from vit_backbone.models.bev.lift_splat import lift_splat
from vit_backbone.models.bev.pillars import gated_by_depths, project_pillars
from vit_backbone.models.bev.records import Targets, box_tensors
from vit_backbone.models.bev.splat import splat
from vit_backbone.models.bev.vehicle_head import vehicle_mask

GRID = BEVGrid(16, 1, (0, 2))
VARIANTS = BEV_VARIANTS.values()


@given(st.integers(0, 10_000), st.integers(1, 12))
def test_a_marker_lands_in_its_cell_through_both_transforms(seed, cameras):
    """The marker is drawn before augmentation and found after it, with its true distance as the depth."""
    rng, stride, step = np.random.default_rng(seed), 4, 0.25
    rig = random_rig(rng, cameras, scale=4)
    origin, ray = rig.rays(
        0, torch.tensor(rig.sizes[0][::-1]) * torch.tensor(rng.uniform((0.3, 0.5), (0.7, 0.6)))
    )
    point = (origin + ray * rng.uniform(5, 11)).numpy()
    point[2] = 0.75
    images = [torch.zeros(3, *size, dtype=torch.uint8) for size in rig.sizes]
    for image, (at,), (seen,) in zip(images, *rig.project(point[None])):
        if seen:
            u, v = at.round().long()
            image[:, max(v - 2, 0) : v + 3, max(u - 2, 0) : u + 3] = 255
    frame = Frame(tuple(images), rig, Boxes.of([[*point, 1, 1, 1, 0, 0, 0]], ["marker"]))
    (frame,) = Augmentation((0.85, 1.2), True, 180, 1, True)([frame], (160, 254), rng)
    # Shift the frame so that the marker is at a cell's centre, where the answer is not a tie.
    x, y = frame.annotations.values[0, :2]
    frame = frame.moved(yaw_pose(0.5 - x % 1, 0.5 - y % 1, 0))
    marker = frame.boxes[:, :3]
    assume(frame.rig.project(marker)[1].any())
    cell = divmod(int(GRID.index(marker)[0]), GRID.side)
    assert cell == (int(marker[0, 1] + 16), int(marker[0, 0] + 16))

    maps = [
        F.avg_pool2d(image[:1].float(), stride, ceil_mode=True).permute(1, 2, 0) for image in frame.images
    ]
    distances = (torch.arange(80) + 0.5) * step
    ranges = (marker - frame.rig.ego_from_camera[:, :3, 3].float()).norm(dim=1)
    depths = [
        (1 - (distances - r).abs() / step).relu().expand(*m.shape[:2], -1) for r, m in zip(ranges, maps)
    ]
    tokens = camera_tokens([maps], [frame.rig], stride)
    stacked = camera_tokens([depths], None, stride).features
    lifted = lift_splat(tokens, stacked, distances, GRID)[0, 0]
    assert divmod(int(lifted.argmax()), GRID.side) == cell

    attention = BEVCrossAttention(1, GRID, heads=1, points=1)
    layer = attention.layers[0]
    layer.value = torch.nn.Identity()
    seen = project_pillars(tokens, GRID)
    guided, plain = (
        layer.gather(attention.queries[None], tokens, own).view(32, 32)
        for own in (gated_by_depths(seen, stacked, step), seen)
    )
    assert divmod(int(guided.argmax()), GRID.side) == cell
    assert plain[cell] > 0 and (plain > 0).float().mean() < 0.15  # without depth: the cells along the ray


def test_splat_keeps_points_just_outside_out():
    points = torch.tensor([[[-16.2, 0, 1], [0, 16.01, 1], [0, 0, 2.1], [-15.9, 3.5, 1]]])
    bev = splat(torch.ones(1, 1, 1), points[None], torch.ones(1, 1, 4), GRID)[0]
    assert bev.nonzero().tolist() == [[0, 19, 0]]


def test_alignment_follows_the_cars_motion():
    old = torch.zeros(1, 32, 32)
    old[0, 16 + 2, 16 + 9] = 1  # 9.5 m ahead and 2.5 m to the left
    new = GRID.align(old, yaw_pose(4, 0, np.pi / 2))  # after driving 4 m and turning left
    assert GRID.centres()[new.argmax()].tolist() == [2.5, -5.5] and new.max() > 0.999


@given(st.integers(0, 10_000))
def test_depth_targets_are_where_the_renderers_rays_hit(seed):
    rng, frames = np.random.default_rng(seed), [random_frame(seed, 3), random_frame(seed + 1, 1)]
    count = int(rng.choice([1, 5, 140]))  # the last takes two chunks
    values = np.c_[rng.uniform(-20, 20, (count, 2)), rng.uniform(0.5, 4, (count, 5)), np.zeros((count, 2))]
    boxes = [frames[0].annotations, Boxes.of(values, ["car"] * count)]
    maps = [[torch.zeros(h // 8, w // 8, 1) for h, w in frame.rig.sizes] for frame in frames]
    tokens = camera_tokens(maps, [frame.rig for frame in frames], 8)
    found = object_distances(
        tokens, Targets(targets := box_tensors(boxes, ["car"]), mask=targets["labels"] >= 0)
    )
    for sample, camera in ((0, 2), (1, 0)):
        rows, columns = tokens.grids[sample][camera]
        pixels = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1) * 8 + 3.5
        origin, rays = (x.numpy() for x in frames[sample].rig.rays(camera, pixels))
        entries = ray_distances(origin, rays, boxes[sample].values + np.r_[0, 0, 0, 0.5, 0.5, 0.5, 0, 0, 0])
        centres = boxes[sample].values[entries.argmin(1), :2]
        along = np.linalg.norm(centres - origin[:2], axis=1) / np.linalg.norm(rays[:, :2], axis=1)
        wanted = np.where(np.isfinite(entries.min(1)), along, np.inf)
        assert np.isclose(found[sample, camera, :rows, :columns].flatten(), wanted, rtol=1e-3).mean() > 0.96


def test_a_box_that_no_camera_sees_is_no_target():
    frame, model = random_frame(0, 1), small_bev()
    origin, ray = frame.rig.rays(0, torch.tensor([22.0, 22.0]))
    ahead, behind = (
        replace(frame, annotations=Boxes.of([[*(origin + t * ray)[:2], 1, 2, 2, 2, 0, 0, 0]], ["car"]))
        for t in (5, -5)
    )
    assert model.loss([ahead])["loss_box"] > 0
    assert_close(model.loss([behind]), model.loss([replace(frame, annotations=Boxes.of())]))


@pytest.mark.parametrize("head", [CENTRES, QUERIES])
def test_a_box_without_points_or_outside_the_grid_is_no_target(head):
    frame, model = random_frame(0, 1), small_bev(head=head)
    origin, ray = frame.rig.rays(0, torch.tensor([22.0, 22.0]))

    def losses(*boxes):
        values = [[*(origin + distance * ray)[:2], 1, 2, 2, 2, 0, 0, 0] for distance, _ in boxes]
        annotations = Boxes.of(values, ["car"] * len(boxes), points=[points for _, points in boxes])
        return model.loss([replace(frame, annotations=annotations)])

    assert losses((4, 9), (7, 9))["loss_box"] != losses((4, 9))["loss_box"]
    assert_close(losses((4, 9), (7, 0)), losses((4, 9)))
    assert_close(losses((4, 9), (14, 9)), losses((4, 9)))


def test_vehicle_mask():
    boxes = Boxes.of(
        [[4, -3, 0, 6, 2, 2, np.pi / 2, 0, 0], [0, 0, 0, 2, 2, 2, 0, 0, 0]], ["car", "pedestrian"]
    )
    expected = np.zeros((32, 32), bool)
    expected[10:16, 19:21] = True
    assert np.array_equal(vehicle_mask(boxes, GRID), expected)


@pytest.mark.parametrize("fields", VARIANTS)
@pytest.mark.parametrize("resnet", [False, True])
def test_a_sample_depends_on_neither_batch_mates_nor_camera_order(fields, resnet):
    model = small_bev(ResNetFeatures(None) if resnet else None, **fields).train()
    frames, before = (
        [random_frame(0, 12), random_frame(1, 1), random_frame(2, 3)],
        [None, None, random_frame(3, 2)],
    )
    with torch.no_grad():
        together = model(frames, before)
        for index, frame in enumerate(frames):
            backwards = frame.select(frame.rig.names[::-1])
            assert_close(model([backwards], before[index : index + 1])[0], together[index], atol=2e-3, rtol=0)


def test_history_counts_only_within_a_scene_and_two_seconds():
    model, frame = scramble(small_bev(view=ATTENTION | dict(temporal=True))), random_frame(0, 2)
    fresh = model([frame])
    assert torch.equal(model([frame], [random_frame(1, 2, scene="other")]), fresh)
    before = random_frame(1, 2)
    with_history = model([frame], [before])
    assert (with_history - fresh).abs().max() > 0.01
    assert (
        model([frame], [replace(before, world_from_ego=yaw_pose(3, 0, 0))]) - with_history
    ).abs().max() > 0.01
    assert torch.equal(model([frame]), fresh)
    for gap, wanted in ((2, with_history), (2.1, fresh), (0, fresh), (-1, fresh)):
        assert torch.equal(model([replace(frame, seconds=5.0 + gap)], [replace(before, seconds=5.0)]), wanted)
    assert np.isnan(model.detect([frame], [before])[0].boxes.values[:, 7:]).all()  # they have no times


@pytest.mark.parametrize("fields", VARIANTS)
@pytest.mark.parametrize("annotated", [True, False])
def test_every_parameter_gets_a_finite_gradient_under_autocast(fields, annotated):
    model, frame = small_bev(**fields), random_frame(0, 3)
    frame = frame if annotated else replace(frame, annotations=Boxes.of())
    with torch.autocast("cpu"):
        sum(model.loss([frame], [random_frame(1, 3)]).values()).backward()
    assert [
        name for name, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()
    ] == []


@pytest.mark.parametrize("fields", [dict(view=LIFT_SPLAT), dict(head=[QUERIES, VEHICLES])])
@pytest.mark.slow
def test_both_heads_learn_a_frames_boxes(fields):
    model, frame = small_bev(**fields), random_frame(4, 3)
    learn_by_heart(model, frame, 220)
    found, vehicles, grid = map(model.detect([frame])[0].get, ("boxes", "vehicles", "grid"))
    errors = np.abs(found.values[:3, None, :7] - frame.annotations.values[:, :7]).max(-1)
    assert errors.min(0).max() < 0.5
    assert ((vehicles > 0.5) == vehicle_mask(frame.annotations, grid)).mean() > 0.95


@pytest.mark.parametrize(
    "path",
    sorted(Path(config_path("bev/scenes_bevformer_r50.py")).parent.glob("[ns]*.py")),
    ids=lambda p: p.stem,
)
@pytest.mark.slow
def test_shipped_configs_train(path, cli, scenes, tiny_weights):
    options = [
        "model.reach=6.4",
        "model.image_size=(42,112)",
        "val_cfg=None",
        "val_dataloader=None",
        "val_evaluator=None",
    ]
    options += [
        "train_dataloader.num_workers=0",
        "param_scheduler=None",
        "default_hooks.checkpoint.interval=-1",
    ]
    options += [] if "nuscenes" in path.name else ["train_cfg.max_iters=3"]
    options += ["train_cfg.max_epochs=1"] if "nuscenes" in path.name else []
    options += (
        [f"model.backbone.pretrained={tiny_weights}", "model.backbone.blocks=(-1,)"]
        if "vit" in path.name
        else []
    )
    assert cli("train", path, "--data", scenes, "--cfg-options", *options)["iterations"] == 3


def test_train_resume_score_and_predict(cli, tiny_weights, tmp_path):
    """A small model learns three generated frames by heart, and its score needs the images."""
    scenes = write_scenes(tmp_path / "scenes", train=1, val=1, frames=3, size=(126, 224))
    small = [f"model.backbone.pretrained={tiny_weights}", "model.backbone.blocks=(-1,)", "model.cell=2"]
    small += ["model.dim=24", "model.token_dim=32", "model.image_size=(84,224)"]
    small += [
        "param_scheduler=None",
        "optim_wrapper.optimizer.lr=5e-3",
        "train_dataloader.dataset.augmentation=None",
    ]
    train = ["train", "bev/scenes_bevformer_vit-s.py", "--data", scenes, "--work-dir", "run"]
    cli(*train, "--cfg-options", *small, "train_cfg.max_iters=1")
    assert cli(*train, "--resume", "--cfg-options", *small, "train_cfg.max_iters=120")["iterations"] == 120
    config = "run/scenes_bevformer_vit-s.py"
    saved = Path(config).read_text()
    assert "was trained with other settings" in cli(
        "test", train[1], "run/iter_120.pth", *train[2:], "--cfg-options", *small[:2], fails=True
    )
    assert Path(config).read_text() == saved
    test = ["test", config, "run/iter_120.pth", "--cfg-options", "test_dataloader.dataset.split=train"]
    learned = cli(*test, "test_evaluator.results_file=results.json")["bev/mAP_present"]
    assert learned > 0.6
    assert cli(*test, "test_dataloader.dataset.control=shuffled")["bev/mAP_present"] < 0.6 * learned
    assert Path("results.json").exists()
    result = cli("predict", scenes, "--config", config, "--checkpoint", "run/iter_120.pth", "--limit", 3)
    import cv2

    assert len(result["frames"]) == cv2.VideoCapture(result["picture"]).get(cv2.CAP_PROP_FRAME_COUNT) == 3


@pytest.mark.parametrize("size", [(900, 1600), (1024, 1224), (1000, 1000), (480, 640), (640, 480)])
@pytest.mark.parametrize("pitch", [0, -12])
def test_fitting_keeps_the_horizon(size, pitch):
    (h, w), pose = size, np.eye(4)
    pose[:3, :3] = Rotation.from_euler("Y", -pitch, degrees=True).as_matrix() @ LOOKING_FORWARD
    pose[2, 3] = 1.6
    rig = CameraRig(["a"], [[[0.7 * w, 0, w / 2], [0, 0.7 * w, h / 2], [0, 0, 1]]], [pose], [size])
    fitted = fit(Frame((torch.zeros(3, *size, dtype=torch.uint8),), rig), (168, 448))
    assert fitted.rig.project([[x, 0, 0.8] for x in range(5, 60)])[1].all()
    assert torch.equal(fit(fitted, (168, 448)).rig.intrinsics, fitted.rig.intrinsics)


def test_two_objects_in_neighbouring_cells_are_both_found():
    head = CentreHead(8, BEVGrid(1, 0.5), ["car"])
    logits, centres = torch.full((16, 1), -9.0), head.grid.centres()
    logits[[5, 6, 9], 0] = torch.tensor([3.0, 2.0, 1.0])
    centres[6, 0] += 0.3  # another object
    centres[9] = centres[5]  # the same one
    assert (head._peaks(logits[None], centres[None])[0, 0] & (logits[:, 0] > 0)).nonzero()[:, 0].tolist() == [
        5,
        6,
    ]


@pytest.mark.parametrize("head", ["CentreHead", "QueryHead", "VehicleMapHead", "ImageHead"])
def test_no_loss_takes_an_ignored_box_for_background(head):
    model = small_bev(view=None if head == "ImageHead" else ATTENTION, head=dict(type=head)).eval()
    empty = replace(random_frame(0, 6), annotations=Boxes.of())
    all_round = [[5 * np.cos(a), 5 * np.sin(a), 1, 4, 4, 4, a, 0, 0] for a in np.arange(8) * np.pi / 4]
    plain, spared = (
        model.loss([replace(empty, ignored_boxes=boxes)])
        for boxes in (Boxes.of(), Boxes.of(all_round, ["car"] * 8))
    )
    assert any(plain.values()) and all(spared[name] < 0.9 * value for name, value in plain.items() if value)


@pytest.mark.parametrize(("overlaps", "wanted"), [(False, [0.25, 3.25]), (True, [0.25, 1.75, 3.25])])
def test_two_peaks_within_one_car_give_one_box(overlaps, wanted):
    """The third peak lies only within the second, which is dropped, so it stays."""
    head = CentreHead(1, BEVGrid(4, 0.5), ["car"], overlaps=overlaps)
    boxes = torch.cat([head.grid.centres(), torch.tensor([0.8, 4, 2, 1.6, 0, 0, 0]).expand(256, -1)], 1)
    logits = torch.full((1, 256, 1), -20.0)
    logits[0, [136, 139, 142], 0] = torch.tensor([3.0, 2, 1])
    head.forward = lambda bev: (logits, encode(boxes)[None])
    found = head.predict(None)
    assert found["boxes"][found["scores"] > 0.3][:, 0].tolist() == wanted
