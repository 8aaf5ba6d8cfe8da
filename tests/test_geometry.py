import pickle

import cv2
import numpy as np
import pytest
import torch
from helpers import LENSES, random_frame, random_rig
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from vit_backbone import CameraRig, InputError, Lens, load_frame
from vit_backbone.geometry.boxes import Boxes
from vit_backbone.geometry.frame import Frame, ImageEdit
from vit_backbone.geometry.poses import quaternion_pose

seeds = st.integers(0, 10_000)
K = np.array([[300.0, 0, 320], [0, 310, 240], [0, 0, 1]])


def test_box_centres_land_on_the_info_files_2d_centres(data):
    path = next((data / "nuscenes-sample").glob("*.pkl"))
    frame, info = load_frame(path), pickle.loads(path.read_bytes())["data_list"][0]
    pixels, visible = frame.rig.project(frame.boxes[:, :3])
    assert frame.boxes.shape == (69, 9) and frame.images[0].shape == (3, 900, 1600)
    checked = 0
    for camera, name in enumerate(frame.rig.names):
        for item in info["cam_instances"][name]:
            u, v = item["center_2d"]
            error, index = (pixels[camera] - torch.tensor([u, v])).norm(dim=1).min(0)
            assert error < 0.01 and visible[camera, index] == (0 <= u < 1600 and 0 <= v < 900)
            checked += 1
    assert checked == 84
    assert frame.rig.project([[20.0, 0, 1]])[1].flatten().tolist() == [
        name == "CAM_FRONT" for name in frame.rig.names
    ]


@pytest.mark.parametrize(
    "lens", [*LENSES, Lens("opencv", (0.1, 0.02, 0.001, 0.002, 0.003, 0.2, 0.01, 0.001))]
)
def test_projection_matches_opencv(lens):
    points = np.random.default_rng(0).uniform((-2, -1.5, 2.5), (2, 1.5, 6), (200, 3))
    project = cv2.fisheye.projectPoints if lens.model == "fisheye" else cv2.projectPoints
    expected = project(
        points[:, None], np.zeros(3), np.zeros(3), K, np.array(lens.coefficients or [0.0] * 4)
    )[0]
    pixels, _ = CameraRig(["a"], [K], [np.eye(4)], [(480, 640)], [lens]).project(points)
    np.testing.assert_allclose(pixels[0], expected[:, 0], atol=1e-6)


def test_points_behind_or_folded_back_by_distortion_are_not_visible():
    rig = CameraRig(
        ["a", "b"], [K] * 2, [np.eye(4)] * 2, [(480, 640)] * 2, [Lens(), Lens("opencv", (-0.3, 0, 0, 0))]
    )
    assert (
        rig.project([[0, 0, -5.0], [1.8, 0, 1], [0, 0, 0], [0.5, 0, 1]])[1].tolist()
        == [[False, False, False, True]] * 2
    )


@given(seeds)
def test_rays_invert_projection_also_under_autocast(seed):
    rng = np.random.default_rng(seed)
    rig = random_rig(rng, 1, scale=10)
    pixels = torch.tensor(rng.uniform(0, 0.99, (50, 2)) * rig.sizes[0][::-1], dtype=torch.float32)
    with torch.autocast("cpu"):
        origin, rays = rig.rays(0, pixels)
        back, visible = rig.project(origin + 17 * rays)
    assert visible.all()
    assert_close(back[0], pixels, atol=0.05, rtol=0)


@given(seeds, st.floats(0.4, 1.6), st.floats(0.4, 1.6), st.integers(-9, 9), st.integers(-9, 9), st.booleans())
def test_an_edit_moves_the_image_and_its_camera_alike(seed, zoom_y, zoom_x, top, left, flip):
    rig = random_rig(np.random.default_rng(seed), 1, scale=4)
    height, width = rig.sizes[0]
    spot = torch.tensor([0.45 * width, 0.55 * height])
    pixels = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), -1)
    image = (255 * torch.exp(-((pixels - spot) ** 2).sum(-1) / 50)).round().byte().expand(3, -1, -1)
    resize = (round(height * zoom_y), round(width * zoom_x))
    edited = Frame((image,), rig).edited([ImageEdit(resize, (resize[0] + 3, resize[1] - 2), top, left, flip)])
    weight = edited.images[0][0].float() / edited.images[0][0].sum()
    centroid = torch.stack(
        [(weight.sum(axis) * torch.arange(weight.shape[1 - axis])).sum() for axis in (0, 1)]
    )
    origin, ray = rig.rays(0, spot[None])
    assert_close(edited.rig.project(origin + 9 * ray)[0][0, 0], centroid, atol=0.08, rtol=0)


def test_boxes_move_into_a_tilted_frame_and_back_exactly():
    boxes = random_frame(0, 1).annotations
    tilted = quaternion_pose(np.array([0.8, 0.05, -0.04, 0.6]) / 1.002, (5, 6, 7), "pose")
    np.testing.assert_allclose(
        boxes.moved(tilted, inverse=True).moved(tilted).values, boxes.values, atol=1e-12
    )


@pytest.mark.parametrize(
    "k, pose, message",
    [
        (K, np.diag([1, 1, -1, 1]), "not a rotation"),
        (K, np.diag([2, 2, 2, 1]), "not a rotation"),
        (K, np.full((4, 4), np.nan), "NaN"),
        (K, np.eye(3), "shape"),
        (K.T, np.eye(4), "fx, 0, cx"),
    ],
)
def test_bad_calibration_names_the_camera(k, pose, message):
    with pytest.raises(InputError, match=f"left: .*{message}"):
        CameraRig(["left"], [k], [pose], [(480, 640)])


def test_ids_stay_with_their_boxes():
    rows = [[x, 0, 1, 4, 2, 2, 0, 0, 0] for x in (5, 15, 25)]
    assert Boxes.of(rows, ["car"] * 3).ids.tolist() == [-1] * 3
    tracked = Boxes.of(rows, ["car"] * 3, ids=[7, 3, 9])
    assert tracked.moved(np.eye(4))[[2, 0]].ids.tolist() == [9, 7]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_pixels_that_are_not_numbers_are_refused(value):
    frame = random_frame(0, 2)
    images = tuple(image.float() for image in frame.images)
    images[1][0, 3, 4] = value
    with pytest.raises(InputError, match=f"image of {frame.rig.names[1]} holds NaN"):
        Frame(images, frame.rig)
