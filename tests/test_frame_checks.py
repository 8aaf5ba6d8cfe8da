"""Rig files with ordinary mistakes, and what `check_frames` says of them."""

import json
import logging
import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import random_frame
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vit_backbone import Frame, InputError, load_frame, open_frames
from vit_backbone.datasets.frames import list_splits
from vit_backbone.datasets.frames.checks import check_frames
from vit_backbone.datasets.frames.clocks import ticks_per_second
from vit_backbone.datasets.frames.pairing import out_of_step
from vit_backbone.datasets.frames.record import predecessor
from vit_backbone.datasets.images import write_drawing, write_image
from vit_backbone.geometry.boxes import Boxes
from vit_backbone.geometry.frame import ImageEdit
from vit_backbone.geometry.poses import yaw_pose

CAR = dict(label="car", centre=[12, 1, 0.8], length=4.4, width=1.8, height=1.6, yaw=0)
V2 = Path(__file__).with_name("stored") / "v2"


def clean_rig():
    cameras = {
        name: dict(
            images=name,
            intrinsics=dict(fx=50, fy=50, cx=32, cy=24),
            ego_from_camera=dict(translation=[1.7, 0, 1.5], quaternion_wxyz=[0.5, -0.5, 0.5 * s, -0.5 * s]),
        )
        for name, s in (("front", 1), ("back", -1))
    }
    frames = [
        dict(seconds=0.5 * i, scene="a", world_from_ego=yaw_pose(3 * i, 0, 0).tolist(), boxes=[dict(CAR)])
        for i in range(3)
    ]
    return dict(cameras=cameras, frames=frames)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    usual = dict.fromkeys(("front", "back", "mixed"), (1, 2, 4))
    for name, numbers in (usual | dict(dropped=(1, 3, 4), short=(1, 4))).items():
        (folder / name).mkdir()
        for number in numbers:
            size = (128, 96) if (name, number) == ("mixed", 4) else (64, 48)
            Image.new("RGB", size).save(folder / name / f"{number:04}.jpg")
    return folder


def save(folder, content, suffix=".json"):
    (path := folder / f"rig{suffix}").write_text(
        (json.dumps if suffix == ".json" else yaml.safe_dump)(content)
    )
    return path


def changed(changes):
    """The clean rig with new values at paths such as `frames.2.seconds`. `*` means every entry."""
    content = clean_rig()
    for path, value in changes.items():
        *keys, last = (int(key) if key.isdigit() else key for key in path.split("."))
        owners = [content]
        for key in keys:
            owners = [item for owner in owners for item in (owner if key == "*" else [owner[key]])]
        for index, owner in enumerate(owners):
            owner[last] = value(index) if callable(value) else value
    return content


def test_our_own_pictures_in_a_cameras_folder_are_no_frames(tmp_path):
    for camera in ("front", "back"):
        for name in ("1.jpg", "1.jpg.boxes.jpg", "calibration.png"):
            write = write_image if name == "1.jpg" else write_drawing
            write(tmp_path / camera / name, np.zeros((48, 64, 3), np.uint8))
    frames = open_frames(save(tmp_path, changed({"frames": None})))
    assert [frame.paths[0].name for frame in frames] == ["1.jpg"]


@pytest.mark.parametrize("suffix", [".json", ".yaml"])
def test_null_means_absent(images, suffix):
    nulls = ["frames.0.boxes.0.velocity", "frames.1.boxes", "frames.*.scene", "cameras.back.distortion"]
    content = changed(dict.fromkeys(nulls) | {"frames.2.boxes.0.velocity": [None, float("nan")]})
    frames = open_frames(save(images, content, suffix))
    assert check_frames(frames).warnings == [] and [len(frame.annotations) for frame in frames] == [1, 0, 1]
    assert frames[0].scene == "" and all(np.isnan(frame.annotations.values[:, 7:]).all() for frame in frames)


@pytest.mark.parametrize(
    "changes, warning",
    [
        ({"cameras.back.images": "dropped"}, "frame 1: .*0002.jpg of front is paired with 0003.jpg of back"),
        (
            {"cameras.back.ego_from_camera.quaternion_wxyz": [0.5, -0.5, 0.5, -0.5]},
            "front and back .* same pose",
        ),
        ({"frames.*.split": lambda i: "train" if i else "Train"}, "'Train' and 'train' are two splits"),
        ({"cameras.back.images": "front"}, "frame 0: front and back have the same image"),
        ({"cameras.back.intrinsics": dict(fx=4, fy=4, cx=32, cy=24)}, "back has the focal.*3 of the 3"),
        ({"cameras.back.ego_from_camera.translation": [17, 0, 15]}, "back is at a height of 15 m"),
        ({"frames.2.boxes": [CAR, CAR | dict(length=440, width=180)]}, r"frame 2: box 1 \(car\) is 440 m"),
        ({"frames.2.boxes.0.length": 14.4}, "frame 2: .*Give metres"),
        ({"frames.2.boxes": [CAR | dict(length=1.8, width=4.4)]}, "frame 2: .*Check the order"),
        ({"frames.2.boxes.0.centre": [-1, 0.7, 12]}, "frame 2: .*x forward"),
        ({"frames.2.boxes.0.centre": [1200, 100, 80]}, "frame 2: .*metres in the ego frame"),
        ({"frames.2.boxes.0.velocity": [3000, 0]}, "frame 2: .*3,000 m/s"),
        ({"frames.*.boxes.0.centre": [12, 1, 0]}, "sunk into the ground"),
        ({"frames.2.boxes.0.label": "Car"}, "frame 2: the labels 'car' and 'Car'"),
        ({"frames.*.seconds": lambda i: 1.6e15 + 5e5 * i}, "frame 0: .*microseconds"),
        ({"frames.*.seconds": lambda i: 500 * i}, "frame 1: .*500 seconds apart.*milliseconds"),
        ({"frames.2.seconds": 0.5}, "frame 2: .*not after the frame before"),
        ({"frames.2.seconds": None}, "frame 2: it has no `seconds`"),
        ({"frames.1.scene": "b"}, "frame 2: the scene 'a' goes on"),
        ({"frames.2.world_from_ego": yaw_pose(6000, 0, 0).tolist()}, "frame 2: .*5,997 m"),
        ({"frames.2.world_from_ego": None}, "frame 2: only one"),
        ({"frames.*.seconds": lambda i: i / 1e3, "frames.*.world_from_ego": None}, "only 0.001 seconds"),
        ({"frames.2.seconds": 1000}, "frame 2: it comes 999.5 seconds after .* one unit"),
        ({"frames.*.world_from_ego": lambda i: yaw_pose(-3 * i, 0, 0).tolist()}, "not ego_from_world"),
        ({"frames.2.world_from_ego": dict(translation=[6, 0, 0], quaternion_xyzw=[1, 0, 0, 0])}, "by 180"),
        ({"frames.2.boxes.0.height": 0.016}, "frame 2: .*0.016 m high. Give metres"),
        ({"frames.2.boxes": [CAR, CAR]}, "frame 2: box 1 .*an earlier box"),
        ({"frames.*.boxes.0.centre": [310, 250, 0.8]}, "398 m away.*not in the world's"),
        ({"frames.*.boxes.0.centre": [1, 12, 0.8]}, "no camera has any box in view"),
        ({"frames.0.split": "train"}, "frame 1: it has no `split`.* 2 of 3"),
    ],
)
def test_each_mistake_gives_one_warning(images, changes, warning):
    (found,) = check_frames(open_frames(save(images, changed(changes)))).warnings
    assert re.search(f"rig.json, .*{warning}", found), found


@pytest.mark.parametrize("suffix", [".json", ".yaml"])
@pytest.mark.parametrize(
    "changes, message",
    [
        ({"frames.2.boxes.0.label": None}, r"frame 2: boxes\[0\]: the label is missing or null"),
        ({"frames.2.boxes.0.label": "None"}, "frame 2: box 0 .*missing value"),
        ({"frames.2.boxes.0.label": float("nan")}, "frame 2: box.*(missing value|Give a name)"),
        ({"cameras.back.images": "short"}, "counts must be equal.*0002.jpg of front"),
        ({"frames.2.boxes.0.label": " "}, "frame 2: .*label is empty"),
        ({"frames.2.boxes.0.label": ["car"]}, "frame 2: .*Give a name"),
        ({"frames.2.seconds": float("nan")}, "frame 2: seconds"),
        ({"cameras.back.images": "mixed"}, "frame 2: .*0004.jpg is 128x96"),
        ({"cameras.back.images": ["back/0001.jpg"] * 2 + ["gone.jpg"]}, "frame 2: .*gone.jpg does not exist"),
        ({"frames.2.cameras": {"rear": {}}}, "frame 2: cameras: unknown key 'rear'"),
        ({"frames.2.cameras": {"back": {"ignored_regions": [[9, 9, 5, 5]]}}}, "frame 2: .*covers nothing"),
        ({"frames.2.cameras": {"back": {"ego_from_camera": np.eye(4).tolist()}}}, "frame 2: .*straight up"),
        ({"version": 3, "lidars": {}}, "Upgrade"),
    ],
)
def test_errors_name_the_frame(images, changes, message, suffix):
    with pytest.raises(InputError, match=f"rig{suffix}.*{message}"):
        check_frames(open_frames(save(images, changed(changes), suffix)))


@pytest.mark.parametrize(
    "old, new, place",
    [
        ('"back": {', '"front": {', "'front' appears twice in cameras"),
        ('"seconds": 1.0', '"scene": "b"', r"'scene' appears twice in frames\[2\]"),
        ('"frames":', '"cameras":', "'cameras' appears twice at the top"),
    ],
)
def test_a_repeated_key_in_json_is_refused(images, old, new, place):
    path = save(images, clean_rig())
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"rig.json: {place}"):
        open_frames(path)


def test_yaml_merges_and_stray_spaces(images):
    (images / "rig.yaml").write_text(
        f"cameras: {json.dumps(clean_rig()['cameras'])}\nframes:\n"
        "- boxes: [&a {label: 'car ', centre: [9, 0, 1], length: 4, width: 2, height: 2, yaw: 0}]\n"
        "- boxes: [{<<: [{label: van}, *a], yaw: 1}]\n-\n"
    )
    frames = open_frames(images / "rig.yaml")
    assert check_frames(frames)[:2] == ([], {"car": 1, "van": 1}) and frames[1].annotations.values[0, 6] == 1


def test_an_image_saved_twice_is_flagged(tmp_path):
    for name in ("1.jpg", "1.png", "2.jpg"):
        Image.new("RGB", (64, 48)).save(tmp_path / name)
    content = changed({"cameras.front.images": "."})
    del content["cameras"]["back"]
    assert "1.jpg and 1.png count as two" in check_frames(open_frames(save(tmp_path, content))).warnings[0]


@pytest.mark.parametrize(
    "first, second, wrong",
    [
        ("cam0_1 cam0_2 cam0_3", "cam1_1 cam1_2 cam1_3", []),
        ("1 2 3", "2 3 4", [0, 1, 2]),
        ("1 2 3", "501 502 503", []),
        ("1 2 3", "501 503 504", [1, 2]),
        ("7.00 7.10 7.20 7.30", "7.04 7.14 7.23 7.34", []),
        ("7.00 7.10 7.20 7.30", "7.04 7.14 7.34 7.44", [2, 3]),
        ("1_cam0 2_cam0 4_cam0", "1_cam1 3_cam1 4_cam1", [1]),
        ("9-58 9-59 10-01", "9-58 10-00 10-01", [1]),
        ("left", "right", []),
        ("1 2 3", "1600000000000 1600000000100 1600000000200", []),
        ("1600000000.0 1600000000.1", "1600000000010 1600000000110", []),
        ("20240131_120000_001 20240131_120000_002", "20240131_120001_001 20240131_120001_002", []),
        ("1600000000.0 1600000000.5", "1600000002.0 1600000002.5", [0, 1]),
        ("20240131_235959_900 20240201_000000_000", "20240131_235959_900 20240201_000000_002", []),
        ("2024-01-31T10-59-59.9 2024-01-31T11-00-00.0", "2024-01-31T10-59-59.9 2024-01-31T11-00-00.1", [1]),
    ],
)
def test_cameras_out_of_step(first, second, wrong):
    assert out_of_step(*([Path(f"{n}.jpg") for n in names.split()] for names in (first, second))) == wrong


@given(st.sampled_from([1, 1e3, 1e6, 1e9]), st.sampled_from([1, 1e6]), st.floats(0.01, 1.9), st.booleans())
def test_the_unit_of_timestamps(unit, expected, step, dated):
    times = (1.6e9 * (dated or unit == 1e3) + step * np.arange(5)) * unit
    assert ticks_per_second(times, ["a"] * 5, expected) == unit


def test_microseconds_keep_history(images):
    frames = open_frames(save(images, changed({"frames.*.seconds": lambda i: 1.6e15 + 5e5 * i})))
    assert frames[1].seconds - predecessor(frames, 1, frames[1]).seconds == 0.5


def test_a_stored_version_2_rig_file():
    assert list_splits(V2) == ["train", "val"] and check_frames(open_frames(V2)).warnings == []
    train, val = (load_frame(V2, split=split) for split in ("train", "val"))
    for frame, focal in ((train, 25), (val, 30)):
        pixel = frame.rig.project(frame.boxes[:, :3])[0][0, 0]
        np.testing.assert_allclose(pixel, [16 - 0.2 * focal, 9 + 0.07 * focal], atol=1e-4)
    assert [frame.ignored_regions[0].tolist() for frame in (train, val)] == [
        [[0, 16, 31, 17]],
        [[0, 16, 31, 17], [20, 6, 26, 11]],
    ]
    assert (len(train.ignored_boxes), val.ignored_boxes.values[:, 0].tolist(), val.token) == (0, [20], "1")
    with pytest.raises(InputError, match="no split 'test'. Choose one of train, val"):
        open_frames(V2, split="test")


def test_a_frame_may_have_its_own_image_size(images):
    larger = {"back": {"intrinsics": dict(fx=100, fy=100, cx=64, cy=48)}}
    frames = open_frames(save(images, changed({"cameras.back.images": "mixed", "frames.2.cameras": larger})))
    assert check_frames(frames).warnings == [] and frames[2].load().rig.sizes == ((48, 64), (96, 128))


@given(st.integers(0, 12), st.integers(-8, 20), st.booleans())
def test_ignored_things_follow_a_frames_edits(top, left, flip):
    plain, box = random_frame(0, 2), Boxes.of([[5, 0, 1, 1, 1, 1, 0, 0, 0]], ["ignored"])
    images = tuple(0 * image for image in plain.images)
    images[1][:, 10:20, 15:30] = 255
    frame = Frame(images, plain.rig, ignored_boxes=box, ignored_regions=([], [[14.5, 9.5, 29.5, 19.5]]))
    edit = ImageEdit(tuple(2 * side for side in plain.rig.sizes[1]), (30, 50), top, left, flip)
    frame = frame.select([1]).edited([edit]).moved(yaw_pose(0, 0, np.pi / 2))
    rows, columns = (frame.images[0][0] > 127).numpy().nonzero()
    outline = [columns.min() - 0.5, rows.min() - 0.5, columns.max() + 0.5, rows.max() + 0.5]
    np.testing.assert_allclose(frame.ignored_regions, [[outline]])
    np.testing.assert_allclose(frame.ignored_boxes.values[0, :2], [0, 5], atol=1e-9)


def test_training_runs_the_checks_and_uses_the_splits(images, monkeypatch):
    from mmengine.config import Config

    from vit_backbone.engine import frame_dataset as dataset
    from vit_backbone.engine.planning import DriveDataset

    said = []
    monkeypatch.setattr(dataset, "print_log", lambda text, _, level=0: said.append((level, text)))
    splits = {
        "frames.*.split": lambda i: "validation" if i == 2 else "train",
        "frames.2.boxes.0.length": 4400,
    }
    cfg = Config({f"{name}_dataloader": dict(dataset={}) for name in ("train", "val", "test")})
    dataset.use_frames(cfg, str(save(images, changed(splits))))
    sets = [dataset.FrameDataset(classes=["car"], image_size=(8, 8), **own.dataset) for own in cfg.values()]
    assert [len(own) for own in sets] == [2, 1, 1]
    assert any(level == logging.WARNING and "frame 2: box 0" in text for level, text in said)
    with pytest.raises(InputError, match="frame 2: .*null"):
        DriveDataset(str(save(images, changed({"frames.2.boxes.0.label": None}))))

    def warnings_of(changes, **options):
        said.clear()
        dataset.FrameDataset(str(save(images, changed(changes))), ["car", "bus"], (8, 8), **options)
        return [text for level, text in said if level == logging.WARNING]

    assert warnings_of({}, history=True) == []
    assert "1 boxes are 'Bus', not the class 'bus'" in warnings_of({"frames.2.boxes.0.label": "Bus"})[0]
    assert "no history" in warnings_of({"frames.*.scene": str}, history=True)[0]
    with pytest.raises(InputError, match="nothing can be learned"):
        warnings_of({"frames.*.boxes": [], "frames.*.split": "train"}, split="train")


def test_doctor_checks_every_frame(cli, images):
    result = cli("doctor", save(images, clean_rig()))
    assert (result["frames"], result["labels"], result["warnings"]) == (3, {"car": 3}, [])
    (warning,) = cli("doctor", save(images, changed({"frames.2.boxes.0.length": 4400})))["warnings"]
    assert "frame 2: box 0 (car) is 4,400 m long" in warning
    assert "frame 2" in cli("doctor", save(images, changed({"frames.2.boxes.0.label": None})), fails=True)


def test_real_and_stored_frames_raise_no_alarm(data, scenes):
    for path in (scenes, data / "nuscenes-sample", data / "info-files/000008.pkl", V2.parent / "v1/rig.yaml"):
        assert check_frames(open_frames(path)).warnings == []
    report = check_frames(open_frames(data / "nuscenes-0916", box_layout="bevformer"))
    assert (report.warnings, sum(report.labels.values()), report.scenes, report.with_history) == (
        [],
        2424,
        1,
        40,
    )
