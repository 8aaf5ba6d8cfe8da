"""Routes over frames: their truth, their tokens, and the model that says how far they are free."""

import numpy as np
import pytest
import torch
from helpers import random_frame, small_vit
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close

from vit_backbone import InputError, MultiCameraEncoder, load_frame
from vit_backbone.datasets.routes import draw_routes, free_distances
from vit_backbone.evaluation.routes import score_routes
from vit_backbone.geometry.boxes import FOOTPRINT, Boxes, corners
from vit_backbone.models.cameras.tokens import CameraTokens
from vit_backbone.models.fusion.camera_route import CameraRouteEncoder

STRAIGHT = np.array([[[5.0 * (index + 1), 0] for index in range(6)]])


def car_at(x, y, yaw=0.0):
    return Boxes.of([[x, y, 0.8, 4, 2, 1.6, yaw, 0, 0]], ["car"])


def test_a_route_is_free_up_to_the_near_side_of_a_box_within_a_cars_width():
    cases = [
        car_at(12, 0),
        car_at(12, 1.9),
        car_at(12, 2.1),
        car_at(12, 2.5, np.pi / 2),
        car_at(-9, 0),
        Boxes.of(),
    ]
    found = [free_distances(STRAIGHT, boxes)[0] for boxes in cases]
    assert found == pytest.approx([10, 10, np.inf, 11, np.inf, np.inf], abs=0.25)


@given(st.integers(0, 1000), st.floats(8, 28), st.floats(-10, 10), st.floats(-3, 3))
def test_a_route_is_blocked_where_matplotlib_finds_it_crossing_a_box(scenes, seed, x, y, yaw):
    rig, box = load_frame(scenes, split="val").rig, car_at(x, y, yaw)
    routes = draw_routes(rig, 8, np.random.default_rng(seed))
    outline = Path(corners(box.values)[0, [*FOOTPRINT, FOOTPRINT[0]], :2])
    for route, free in zip(routes, free_distances(routes, box)):
        if Path([[0, 0], *route[:4]]).intersects_path(outline, filled=False):
            assert free < 20
        if np.linalg.norm(route - (x, y), axis=1).min() > 6:
            assert np.isinf(free)


def test_no_route_is_drawn_where_no_camera_looks(scenes):
    with pytest.raises(InputError, match="too little of the road"):
        draw_routes(load_frame(scenes, split="val").rig.select(["CAM_BACK"]), 4, np.random.default_rng(0))


def test_a_routes_token_reads_the_image_where_its_stretch_lies(data):
    frame = load_frame(data / "kitti")
    calibration = (
        MultiCameraEncoder(small_vit(), 4, cameras=()).encode_frames([frame.resized((96, 320))]).cameras
    )
    features = torch.randn(1, 1, 12, 40, 8, requires_grad=True)
    route = torch.tensor([[[10.0, 4], [15, 6]]])
    CameraRouteEncoder(8).eval()(route, CameraTokens(features, (((12, 40),),), 8, calibration))[
        0, 1
    ].sum().backward()
    read = features.grad[0, 0].abs().sum(-1).nonzero().flip(1) * 8.0 + 3.5
    middle = frame.resized((96, 320)).rig.project([[12.5, 5, 0.4]])[0][0]
    assert len(read) and (read - middle).abs().max() < 26


def test_a_routes_tokens_are_alike_in_any_batch():
    encoder, route = MultiCameraEncoder(small_vit(), 8, cameras=()), CameraRouteEncoder(8, 16).eval()
    frames, routes = [random_frame(0, 2), random_frame(1, 5)], 20 * torch.randn(2, 3, 4, 2)
    together = route(routes, encoder.encode_frames(frames))
    for index, frame in enumerate(frames):
        alone = route(routes[index, None, 1], encoder.encode_frames([frame]))
        assert_close(together[index, 1], alone[0], atol=1e-4, rtol=0)


def test_the_auc_is_scikit_learns_and_the_controls_fall():
    rng = np.random.default_rng(0)
    free = rng.choice([5, 15, 25, np.inf], (200, 8))
    blocked = ((free < 20) + rng.normal(0, 0.4, free.shape)).round(1)[..., None].repeat(12, -1)
    scores = score_routes(free, blocked, np.zeros_like(blocked), np.full_like(free, 12))
    assert scores["AUC"] == pytest.approx(roc_auc_score((free < 20).ravel(), blocked[..., 0].ravel()))
    assert scores["AUC_blank_images"] == 0.5 and abs(scores["AUC_shuffled_routes"] - 0.5) < 0.05
    mixed = [(truth, own[:, 0]) for truth, own in zip(free < 20, blocked) if 0 < truth.sum() < 8]
    each = np.average([roc_auc_score(*pair) for pair in mixed], weights=[t.var() for t, _ in mixed])
    assert scores["frame_AUC"] == pytest.approx(each)
    assert scores["stops_in_time"] == pytest.approx((free == 15).sum() / (free < 20).sum())
    assert (scores["metres_early"], scores["clear_route_driven"]) == pytest.approx((3, 0.4))
