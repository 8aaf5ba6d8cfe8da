"""Rig files that name videos, and the calibration files of ROS, Kalibr and OpenCV."""

import json
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import yaml
from helpers import LOOKING_FORWARD
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vit_backbone import InputError, load_frame, open_frames
from vit_backbone.datasets.frames.checks import check_frames
from vit_backbone.geometry.poses import apply, pose, yaw_pose

V3 = Path(__file__).with_name("stored") / "v3"
K = np.array([[50, 0, 31.5], [0, 52, 24.5], [0, 0, 1]])
MOUNTS = [yaw_pose(1.5, 0.3 * i, 0.5 * i, 1.4) @ pose(LOOKING_FORWARD, 0) for i in range(3)]
LENSES = {
    "plumb_bob": [-0.25, 0.08, 0.002, -0.003, -0.01],
    "rational_polynomial": [0.4, 0.02, 0.002, -0.003, 0.001, 0.7, 0.06, 0.004],
    "equidistant": [-0.03, 0.02, -0.01, 0.002],
}


def picture(number):
    """Red stripes that spell the number in binary, which no codec blurs away."""
    bits = np.unpackbits(np.uint8(number)).repeat(8)
    return np.tile(bits[None, :, None] * np.uint8([255, 0, 0]), (48, 1, 1))


def numbers_in(frame):
    return [int(np.packbits((image[0, 24, 4::8] > 127).numpy())[0]) for image in frame.images]


def write_video(path, count, rate, codec="mp4v"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), rate, (64, 48))
    for number in range(count):
        writer.write(picture(number)[..., ::-1].copy())
    writer.release()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    write_video(folder / "fast.mp4", 180, 30)
    write_video(folder / "twin 相机.MP4", 180, 30)
    write_video(folder / "slow.avi", 50, 10, "MJPG")
    for name, numbers in dict(whole=range(5), gappy=(0, 1, 3, 4)).items():
        (folder / name).mkdir()
        for n in numbers:
            stamp = 1_600_000_000_000_000_000 + 100_000_000 * n + 7_000_000 * (name == "gappy")
            Image.fromarray(picture(n)).save(folder / name / f"{stamp}.png")
    return folder


def save(folder, *cameras, **keys):
    """A key that a camera sets to None is left out."""
    usual = [dict(intrinsics=K.tolist(), ego_from_camera=mount.tolist()) for mount in MOUNTS]
    content = dict(cameras={f"cam{i}": usual[i] | own for i, own in enumerate(cameras)}, **keys)
    (folder / "rig.yaml").write_text(yaml.safe_dump(content))
    return folder / "rig.yaml"


@given(order=st.lists(st.integers(0, 179), min_size=1, max_size=6))
def test_a_video_gives_its_pictures_in_any_order(folder, order):
    frames = open_frames(save(folder, dict(video="fast.mp4"), dict(video="twin 相机.MP4")))
    assert len(frames) == 180
    for index in order:
        frame = frames[index].load()
        assert numbers_in(frame) == [index, index] and frame.seconds == pytest.approx(index / 30)


def test_videos_pair_by_time(folder):
    frames = open_frames(save(folder, dict(video="fast.mp4", start=0), dict(video="slow.avi", start=1.5)))
    assert [numbers_in(frame.load()) for frame in frames] == [[45 + 3 * i, i] for i in range(45)]
    (warning,) = check_frames(frames).warnings
    assert "at 5 moments, the first at 6.000 s" in warning
    other = open_frames(save(folder, dict(video="fast.mp4", start=0), dict(video="slow.avi", start=1.6)))
    assert other[0].token != frames[0].token  # by which stored results notice the change


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_a_start_may_be_a_unix_time_in_any_unit(folder, unit):
    fast, slow = (
        dict(video=name, start=unit * at)
        for name, at in (("fast.mp4", 1_700_000_000), ("slow.avi", 1_700_000_002))
    )
    frame = open_frames(save(folder, fast, slow))[1].load()
    assert numbers_in(frame) == [63, 1] and frame.seconds == pytest.approx(1_700_000_002.1, abs=1e-3)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_rotation_mark_is_applied_as_the_rig_file_says(folder, degrees):
    content, path = bytearray((folder / "fast.mp4").read_bytes()), folder / f"phone{degrees}.mp4"
    cos, sin = (round(65536 * f(np.radians(degrees))) for f in (np.cos, np.sin))
    struct.pack_into(
        ">5i", content, content.index(b"tkhd") + 44, cos, sin, 0, -sin, cos
    )  # the track's matrix
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"turned by {degrees} degrees.*calibrated_on"):
        open_frames(save(folder, dict(video=path.name)))
    stored, shown = (
        load_frame(save(folder, dict(video=path.name, calibrated_on=way), trust_calibration=True), 100)
        for way in ("stored", "shown")
    )
    assert numbers_in(stored) == [100] and stored.token != shown.token
    assert torch.equal(shown.images[0], stored.images[0].rot90(-degrees // 90, (1, 2)))


def test_no_picture_of_a_video_is_lost_without_a_word(folder):
    content = bytearray((V3 / "front.mp4").read_bytes())
    middle = content.index(b"mdat") + 2000
    content[middle : middle + 200] = bytes(200)
    (folder / "hole.mp4").write_bytes(content)
    with pytest.raises(InputError, match="hole.mp4 is damaged at"):
        open_frames(save(folder, dict(video="hole.mp4")))

    write_video(folder / "part.ts", 60, 30, "mpg2")
    assert len(open_frames(save(folder, dict(video="part.ts")))) == 60
    (folder / "joined.ts").write_bytes(2 * (folder / "part.ts").read_bytes())
    with pytest.raises(InputError, match="joined.ts goes back at 1.9"):
        open_frames(save(folder, dict(video="joined.ts")))

    write_video(folder / "whole.mkv", 180, 30)
    content = (folder / "whole.mkv").read_bytes()
    (folder / "half.mkv").write_bytes(content[: len(content) // 2])
    assert check_frames(open_frames(save(folder, dict(video="whole.mkv")))).warnings == []
    (warning,) = check_frames(open_frames(save(folder, dict(video="half.mkv")))).warnings
    assert "half.mkv ends 3." in warning


def test_the_last_pictures_of_an_avi_with_b_frames_are_kept(folder):
    frames = open_frames(save(folder, dict(video=str(V3.with_name("b_frames.avi")))))
    assert [numbers_in(frame.load())[0] for frame in frames] == list(range(20))
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(20) / 10, abs=1e-3)


def test_a_rate_or_the_frames_seconds_choose_the_moments(folder):
    frames = open_frames(save(folder, dict(video="fast.mp4"), rate=2))
    assert [numbers_in(frame.load()) for frame in frames] == [[15 * i] for i in range(12)]
    frames = open_frames(save(folder, dict(video="fast.mp4"), frames=[dict(seconds=s) for s in (1, 4.51)]))
    assert [numbers_in(frame.load()) for frame in frames] == [[30], [135]]


def test_a_dropped_image_costs_one_frame_where_names_are_times(folder):
    frames = open_frames(save(folder, *(dict(images=name, times="names") for name in ("whole", "gappy"))))
    assert [numbers_in(frame.load()) for frame in frames] == [[n, n] for n in (0, 1, 3, 4)]
    assert frames[2].seconds == pytest.approx(1.6e9 + 0.3, abs=0.01)


def test_a_video_with_a_file_of_times_pairs_with_images(folder):
    lines = [f"{1_599_999_999_000_000 + 100_000 * i}" for i in range(50)]
    (folder / "times.csv").write_text("\r\n".join(["microseconds", *lines, ""]), "utf-8-sig")
    path = save(folder, dict(images="whole", times="names"), dict(video="slow.avi", times="times.csv"))
    assert [numbers_in(frame.load()) for frame in open_frames(path)] == [[n, 10 + n] for n in range(5)]
    (folder / "times.csv").write_text("".join(f"{i},5\n" for i in range(50)))  # a decimal comma, or columns
    with pytest.raises(InputError, match="times.csv, line 1 is '0,5'"):
        open_frames(path)
    (folder / "times.csv").write_text("\n".join([*lines[:7], *lines[6:-1]]))
    with pytest.raises(InputError, match="times.csv, line 8: .* must be later"):
        open_frames(path)


def test_a_data_loaders_workers_decode_for_themselves(folder):
    frames = open_frames(save(folder, dict(video="fast.mp4"), rate=1))
    frames[1].load()
    loader = torch.utils.data.DataLoader(
        frames, None, num_workers=2, collate_fn=lambda r: numbers_in(r.load()), multiprocessing_context="fork"
    )
    assert list(loader) == [[30 * i] for i in range(6)] and numbers_in(frames[2].load()) == [60]


@pytest.mark.parametrize(
    "cameras, keys, message",
    [
        ([dict(video="fast.mp4"), dict(video="slow.avi")], {}, "differ in length.*`start`"),
        ([dict(video="fast.mp4"), dict(video="slow.avi", start=60)], {}, "never took pictures together"),
        ([dict(video="fast.mp4"), dict(images="whole")], {}, "cam1 has none. Give its `times`"),
        ([dict(video="fast.mp4"), dict(video="fast.mp4")], {}, "the same image"),
        ([dict(video="fast.mp4")], dict(frames=[dict(seconds=9)]), "frame 0 is at 9.000 s, when cam0"),
        ([dict(video="fast.mp4")], dict(frames=[dict(seconds=1), dict(seconds=1.01)]), "same pictures"),
        ([dict(video="fast.mp4")], dict(frames=[{}]), "give 180 frames, and `frames` lists 1"),
        ([dict(video="fast.mp4", width=128, height=96)], {}, "fast.mp4 is 64x48|do not fit"),
        ([dict(video="gone.mp4")], {}, "gone.mp4 does not exist"),
        ([dict(video="fast.mp4", start="12:30:01")], {}, "`start` is '12:30:01'. Give seconds"),
        ([dict(video="fast.mp4", calibrated_on="up")], {}, "must be `shown` or `stored`"),
        ([dict(video="cut.mp4")], {}, "cut.mp4. It may be cut off"),
        ([dict(images="fast.mp4")], {}, "Give it as `video`"),
    ],
)
def test_recordings_that_cannot_be_paired(folder, cameras, keys, message):
    (folder / "cut.mp4").write_bytes((folder / "fast.mp4").read_bytes()[:3000])
    with pytest.raises(InputError, match=f"rig.yaml.*({message})"):
        check_frames(open_frames(save(folder, *cameras, **keys)))


def assert_projects_as_opencv(rig, camera, model, coefficients):
    points = np.random.default_rng(0).uniform((-3, -2, 5), (3, 2, 9), (50, 3))
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    theirs = project(points[None], np.zeros(3), np.zeros(3), K, np.array(coefficients))[0].reshape(-1, 2)
    np.testing.assert_allclose(rig.project(apply(MOUNTS[camera], points))[0][camera], theirs, atol=1e-6)


def from_file(name, **keys):
    return dict(video="slow.avi", intrinsics=None, calibration=name) | keys


def camera_info(model):
    def matrix(rows, values):
        return dict(rows=rows, cols=np.size(values) // rows, data=np.ravel(values).tolist())

    content = dict(image_width=64, image_height=48, camera_name="narrow", camera_matrix=matrix(3, K))
    content |= dict(distortion_model=model, distortion_coefficients=matrix(1, LENSES[model]))
    return content | dict(
        rectification_matrix=matrix(3, np.eye(3)), projection_matrix=matrix(3, np.eye(3, 4))
    )


@pytest.mark.parametrize("model", LENSES)
@pytest.mark.parametrize("form", ["file", "ros1 message", "ros2 message"])
def test_ros_calibration(folder, model, form):
    text = yaml.safe_dump(camera_info(model))
    if form != "file":
        k, d = "KD" if form == "ros1 message" else "kd"
        message = {
            "height": 48,
            "width": 64,
            "distortion_model": model,
            d: LENSES[model],
            k: K.ravel().tolist(),
        }
        text = yaml.safe_dump(message | dict(header=dict(frame_id="camera"))) + "---\n"
    (folder / "ost.yaml").write_text(text)
    save(folder, from_file("ost.yaml"))
    assert_projects_as_opencv(load_frame(folder).rig, 0, model, LENSES[model])


def write_opencv(path, **values):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in values.items():
        storage.write(key, value)
    storage.release()


@pytest.mark.parametrize("name", ["opencv.yml", "opencv.xml", "opencv.json"])
def test_opencv_calibration(folder, name):
    plain, fisheye = (np.array(LENSES[model])[:, None] for model in ("plumb_bob", "equidistant"))
    write_opencv(
        folder / name, image_width=64, image_height=48, camera_matrix=K, distortion_coefficients=plain
    )
    assert_projects_as_opencv(load_frame(save(folder, from_file(name))).rig, 0, "plumb_bob", plain)
    write_opencv(folder / name, cameraMatrix=K, distCoeffs=fisheye, fisheye_model=1)
    assert_projects_as_opencv(load_frame(save(folder, from_file(name))).rig, 0, "equidistant", fisheye)
    write_opencv(folder / name, K=K, D=fisheye)
    with pytest.raises(InputError, match="which lens.*fisheye"):
        open_frames(save(folder, from_file(name)))
    rig = load_frame(save(folder, from_file(name, distortion=dict(model="fisheye")))).rig
    assert_projects_as_opencv(rig, 0, "equidistant", fisheye)


def test_the_size_from_opencvs_interactive_calibration_is_checked(folder):
    write_opencv(folder / "camera.xml", cameraMatrix=K, dist_coeffs=np.zeros((1, 5)))
    size = "<cameraResolution>66 48</cameraResolution><cameraMatrix "
    (folder / "camera.xml").write_text((folder / "camera.xml").read_text().replace("<cameraMatrix ", size))
    with pytest.raises(InputError, match="calibrated for 66x48"):
        load_frame(save(folder, from_file("camera.xml")))


def test_calibration_files_as_other_tools_leave_them(folder):
    lens = LENSES["equidistant"]
    camera = dict(camera_model="pinhole", intrinsics=[50, 52, 31.5, 24.5], resolution=[64, 48])
    camera |= dict(distortion_model="equidistant", distortion_coeffs=[*lens, 0])
    (folder / "vins.yaml").write_text("%YAML:1.0\n\n" + yaml.safe_dump(dict(cam0=camera)))
    assert_projects_as_opencv(load_frame(save(folder, from_file("vins.yaml"))).rig, 0, "equidistant", lens)
    (folder / "echo.txt").write_text(2 * (yaml.safe_dump(camera_info("plumb_bob")) + "---\n"))
    (folder / "ost.txt").write_text("# oST version 5.0 parameters\n\n[image]\n\nwidth\n64\n")
    np.savez(folder / "camera.npz", mtx=K)
    for name, message in {"echo.txt": "Keep one", "ost.txt": "ost.yaml", "camera.npz": "FileStorage"}.items():
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            open_frames(save(folder, from_file(name)))


@pytest.mark.parametrize("posed", range(3))
def test_one_pose_places_a_kalibr_chain(folder, posed):
    models, chain = ("radtan", "equidistant", "radtan"), {}
    for i, model in enumerate(models):
        chain[f"cam{i}"] = dict(camera_model="pinhole", intrinsics=[50, 52, 31.5, 24.5], resolution=[64, 48])
        chain[f"cam{i}"] |= dict(distortion_model=model, distortion_coeffs=LENSES["equidistant"])
        if i:
            chain[f"cam{i}"]["T_cn_cnm1"] = (np.linalg.inv(MOUNTS[i]) @ MOUNTS[i - 1]).tolist()
    (folder / "camchain.yaml").write_text(yaml.safe_dump(chain))
    videos = ("slow.avi", "fast.mp4", "twin 相机.MP4")
    cameras = [from_file("camchain.yaml", video=video, start=0, ego_from_camera=None) for video in videos]
    cameras[posed]["ego_from_camera"] = MOUNTS[posed].tolist()
    rig = load_frame(save(folder, *cameras)).rig
    for camera, model in enumerate(models):
        assert_projects_as_opencv(rig, camera, model, LENSES["equidistant"])
    chosen = load_frame(save(folder, from_file("camchain.yaml", calibration_camera="cam1"))).rig
    assert chosen.lenses[0].model == "fisheye"


@pytest.mark.parametrize(
    "change, message",
    [
        (dict(distortion_model="fov"), "'fov' is not read"),
        (dict(distortion_coefficients=[0.1] * 14), "thin prism"),
        (dict(K=K.tolist()), "one camera_matrix"),
        (dict(image_width=66), "is 64x48, but its camera is calibrated for 66x48"),
        (dict(a=dict(intrinsics=[]), b=dict(intrinsics=[])), "holds a, b.*calibration_camera"),
        (dict(cam0=dict(intrinsics=[], camera_model="omni")), "'omni' is not read"),
    ],
)
def test_calibration_that_is_not_read(folder, change, message):
    (folder / "odd.json").write_text(json.dumps(camera_info("plumb_bob") | change))
    with pytest.raises(InputError, match=message):
        load_frame(save(folder, from_file("odd.json")))


@pytest.mark.parametrize("name, trimmed", [("front.mp4", 0), ("left.mp4", 15)])
def test_a_video_of_uneven_rate_keeps_its_times(folder, name, trimmed):
    frames = open_frames(save(folder, dict(video=str(V3 / name))))
    taken = [n for n in range(trimmed, 150) if not 20 <= n <= 49 or n % 3 == 0]
    assert [frame.seconds for frame in frames] == pytest.approx([(n - trimmed) / 30 for n in taken], abs=1e-3)
    assert [numbers_in(frame.load())[0] for frame in frames[::-7]] == taken[::-7]


def test_a_stored_version_3_rig_file():
    """Its H.264 videos lack pictures 20 to 49, but for every third, and one was trimmed by 15 pictures."""
    frames = open_frames(V3)
    assert check_frames(frames).warnings == [] and frames[0].annotations.ids.tolist() == [7]
    assert [numbers_in(frames[i].load()) for i in (2, 1, 0)] == [[140, 140], [90, 90], [30, 30]]
    assert_projects_as_opencv(frames[0].rig, 0, "plumb_bob", LENSES["plumb_bob"])
    assert_projects_as_opencv(frames[0].rig, 1, "equidistant", LENSES["equidistant"])
