"""Rig files with ordinary mistakes, and what `check_frames` says of them."""

import json
import logging
import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import LOOKING_FORWARD, random_frame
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
from vit_backbone.geometry.poses import pose, yaw_pose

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
    nulls = ["frames.0.boxes.0.velocity", "frames.1.cameras", "frames.*.scene", "cameras.back.distortion"]
    content = changed(dict.fromkeys(nulls) | {"frames.2.boxes.0.velocity": [None, float("nan")]})
    frames = open_frames(save(images, content, suffix))
    assert check_frames(frames).warnings == [] and [len(frame.annotations) for frame in frames] == [1, 1, 1]
    assert frames[0].scene == "" and all(np.isnan(frame.annotations.values[:, 7:]).all() for frame in frames)


def along(x, y):
    return lambda i: yaw_pose(x * i, y * i, 0).tolist()


STOP_EVERY_COMMAND = [
    ({"cameras.back.images": "dropped"}, "frame 1, 0002.jpg of front is paired with 0003.jpg", "pairing"),
    ({"cameras.back.images": "front"}, "frame 0: front and back have the same image", "pairing"),
    ({"cameras.back.ego_from_camera.quaternion_wxyz": [0.5, -0.5, 0.5, -0.5]}, "same pose", "calibration"),
    ({"cameras.back.intrinsics": dict(fx=4, fy=4, cx=32, cy=24)}, "back: the focal", "calibration"),
    ({"cameras.back.ego_from_camera.translation": [1, 0, -0.3]}, "height of -0.3 m", "calibration"),
    ({"frames.*.world_from_ego": along(-3, 0)}, "not ego_from_world", "calibration"),
    ({"frames.*.world_from_ego": along(0.2, 3), "frames.*.seconds": None}, "along its y axis", "calibration"),
    (
        {"frames.2.world_from_ego": dict(translation=[6, 0, 0], quaternion_xyzw=[1, 0, 0, 0])},
        "frame 2: .*by 180",
        "calibration",
    ),
    ({"frames.2.world_from_ego": yaw_pose(6000, 0, 0).tolist()}, "frame 2: .*5,997 m", "times"),
    ({"frames.*.seconds": lambda i: i / 1e3, "frames.*.world_from_ego": None}, "only 0.001 sec", "times"),
]
STOP_TRAINING = [
    ({"frames.2.boxes": [CAR, CAR | dict(length=440, width=180)]}, r"frame 2: box 1 \(car\) is 440", "boxes"),
    ({"frames.*.boxes.0.length": 14.4}, "frame 0: .*Give metres. This concerns 3", "boxes"),
    ({"frames.*.boxes": [CAR | dict(length=1.8, width=4.4)]}, "frame 0: .*Check the order", "boxes"),
    ({"frames.*.boxes.0.centre": [-1, 0.7, 12]}, "x forward", "boxes"),
    ({"frames.2.boxes.0.centre": [1200, 100, 80]}, "frame 2: .*metres in the ego frame", "boxes"),
    ({"frames.2.boxes.0.velocity": [3000, 0]}, "frame 2: .*3,000 m/s", "boxes"),
    ({"frames.*.boxes.0.velocity": [0, 9]}, "not move the way it faces", "boxes"),
    ({"frames.*.boxes.0.centre": [12, 1, 0]}, "sunk into the ground", "boxes"),
    ({"frames.2.boxes.0.height": 0.016}, "frame 2: .*0.016 m high. Give metres", "boxes"),
    ({"frames.2.boxes": [CAR, CAR]}, "frame 2: box 1 .*an earlier box", "boxes"),
    ({"frames.*.boxes.0.centre": [310, 250, 0.8]}, "not in the world's", "boxes"),
    ({"frames.*.boxes.0.centre": [1, 12, 0.8]}, "no camera has any box in view", "boxes"),
    ({"frames.2.boxes.0.label": "Car"}, "frame 2: the labels 'car' and 'Car'", "labels"),
    ({"frames.*.split": lambda i: "train" if i else "Train"}, "'Train' and 'train' are two", "splits"),
    ({"frames.0.split": "train"}, "frame 1: it has no `split`.* 2 of 3", "splits"),
]


@pytest.mark.parametrize("changes, message, topic", STOP_EVERY_COMMAND + STOP_TRAINING)
def test_a_fault_stops_and_names_the_key_that_settles_it(images, changes, message, topic):
    use = list if (changes, message, topic) in STOP_EVERY_COMMAND else check_frames
    with pytest.raises(InputError, match=f"rig.json.*{message}.*`trust_{topic}: true` in .*rig.json"):
        use(open_frames(save(images, changed(changes))))
    assert check_frames(open_frames(save(images, changed(changes | {f"trust_{topic}": True})))).warnings == []


def test_a_split_that_would_lose_frames_does_not_open(images):
    with pytest.raises(InputError, match="frame 1: it has no `split`"):
        open_frames(save(images, changed({"frames.0.split": "train"})), split="train")


def test_renamed_labels_are_one_class(images):
    frames = open_frames(save(images, changed({"frames.2.boxes.0.label": "Car"})))
    assert check_frames(frames, rename={"Car": "car"}).labels == {"car": 2, "Car": 1}


@pytest.mark.parametrize(
    "changes, warning",
    [
        ({"frames.2.boxes.0.length": 14.4}, "frame 2: .*Give metres"),
        ({"frames.2.boxes": [CAR | dict(length=1.8, width=4.4)]}, "frame 2: .*Check the order"),
        ({"frames.1.boxes": None}, "frame 1: it has no `boxes`"),
        ({"frames.*.seconds": lambda i: 500 * i}, "frame 1: .*milliseconds.*2 frames"),
        ({"frames.2.seconds": 0.5}, "frame 2: .*not after the frame before"),
        ({"frames.2.seconds": None}, "frame 2: only one .*`seconds`"),
        ({"frames.2.world_from_ego": None}, "frame 2: only one .*`world_from_ego`"),
        ({"frames.1.scene": "b"}, "frame 2: its scene goes on"),
    ],
)
def test_what_may_be_right_gives_one_warning(images, changes, warning):
    (found,) = check_frames(open_frames(save(images, changed(changes)))).warnings
    assert re.search(f"rig.json, {warning}", found), found


def test_a_rig_with_no_seconds_has_no_times(images):
    frames = open_frames(save(images, changed({"frames.*.seconds": None})))
    assert [(frame.seconds, frame.load().seconds) for frame in frames] == [(None, None)] * 3


# Each camera's name, position and bearing in degrees.
LAYOUTS = [
    [("front", 1.7, 0, 0)],
    [("left", 1.7, 0.2, 0), ("right", 1.7, -0.2, 0)],
    [("front", 2, 0, 0), ("left", 1, 0.9, 90), ("right", 1, -0.9, -90), ("rear", -1, 0, 180)],
    [(f"cam{i}", 1.5, 0.1 * i, 45 * i) for i in range(-2, 3)],
    [(f"cam{i}", 0, 0, 60 * i) for i in range(6)],
    [("FrontLeft", 1.5, 0.5, 55), ("Front", 1.7, 0, 0), ("BackLeft", 1, 0.5, 110), ("Back", 0, 0, 180)],
]


def laid_out(layout, turn, named=True):
    cameras = {}
    for index, (name, x, y, degrees) in enumerate(layout):
        mount = yaw_pose(x, y, np.radians(degrees), 1.5) @ pose(LOOKING_FORWARD, 0)
        cameras[name if named else str(index)] = dict(
            images=[f"{('front', 'back')[index % 2]}/{(1, 2, 4)[index // 2]:04}.jpg"],
            intrinsics=dict(fx=50, fy=50, cx=32, cy=24),
            ego_from_camera=(yaw_pose(0, 0, np.radians(turn)) @ mount).tolist(),
        )
    return dict(cameras=cameras)


@given(st.sampled_from(LAYOUTS), st.floats(-4, 4), st.booleans())
def test_an_ego_frame_with_y_forward_is_refused(images, layout, error, named):
    assert len(load_frame(save(images, laid_out(layout, error, named))).rig) == len(layout)
    with pytest.raises(InputError, match="x forward, y left.*trust_calibration"):
        open_frames(save(images, laid_out(layout, 90 + error / 2, named)))


def test_a_side_camera_may_say_so_by_its_name(images):
    assert load_frame(save(images, laid_out([("left", 1, 0.9, 90)], 0))).rig.names == ("left",)


PREFIXES = ["", "img", "IMG_", "frame-", "cam{c}_", "cam{c}.", "cam{c} ", "v1.2_", "2024-01-31_", "相机{c}."]
NUMBERINGS = [str, "{:06}".format, lambda i: f"{1.6e9 + i / 4}", lambda i: f"{1.6e9 + i / 10:.6f}"]


@given(
    prefix=st.sampled_from(PREFIXES),
    number=st.sampled_from(NUMBERINGS),
    ending=st.sampled_from([".png", ".PNG", "_cam{c}.png", ".color.png", " (final).png"]),
    first=st.sampled_from([0, 1, 7, 95]),
    count=st.integers(2, 14),
    dropped=st.none() | st.integers(0, 13),
)
def test_any_ordinary_names_give_the_frames_back_or_an_error(
    tmp_path_factory, prefix, number, ending, first, count, dropped
):
    """Each image's grey level is the moment at which it was taken."""
    folder = tmp_path_factory.mktemp("names")
    taken = {"front": list(range(first, first + count)), "back": list(range(first, first + count + 1))}
    del taken["back"][-1 if dropped is None else dropped % count]
    prefix = prefix.replace(".", "_") if "." in number(1) else prefix
    for c, (camera, moments) in enumerate(taken.items()):
        (folder / camera).mkdir()
        for i in moments:
            Image.new("L", (64, 48), i).save(folder / camera / f"{prefix}{number(i)}{ending}".format(c=c))
    path = save(folder, changed({"frames": None}))
    if dropped is None:
        levels = [[int(image.max()) for image in frame.load().images] for frame in open_frames(path)]
        assert levels == [[i, i] for i in taken["front"]]
    else:
        with pytest.raises(InputError, match="out of step|if the dot is a separator"):
            open_frames(path)


@pytest.mark.parametrize(
    "names, message",
    [
        ("1.jpg 1.png 2.jpg", "1.jpg and 1.png are one frame"),
        ("1.jpg 2.jpg preview.jpg", "preview.jpg has no number"),
        ("cam0.5.jpg cam0.15.jpg", "if the dot is a separator"),
    ],
)
def test_names_that_give_no_order_are_refused(tmp_path, names, message):
    for name in names.split():
        Image.new("RGB", (64, 48)).save(tmp_path / name)
    content = changed({"cameras.front.images": ".", "frames": None})
    del content["cameras"]["back"]
    with pytest.raises(InputError, match=message):
        open_frames(save(tmp_path, content))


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
        ({"version": 4, "lidars": {}}, "Upgrade"),
    ],
)
def test_errors_name_the_frame(images, changes, message, suffix):
    with pytest.raises(InputError, match=f"rig{suffix}.*{message}"):
        check_frames(open_frames(save(images, changed(changes), suffix)))


@pytest.mark.parametrize("suffix", [".json", ".yaml"])
@pytest.mark.parametrize("old, new", [("back", "front"), ("seconds", "scene"), ("frames", "cameras")])
def test_a_repeated_key_is_refused(images, old, new, suffix):
    path = save(images, clean_rig(), suffix)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=f'rig{suffix}.*duplicate key "{new}"'):
        open_frames(path)


def test_yaml_merges_tags_and_stray_spaces(images):
    (images / "rig.yaml").write_text(
        f"cameras: {json.dumps(clean_rig()['cameras'])}\nframes:\n"
        "- boxes: [&a {label: 'car ', centre: [9, 0, 1], length: 4, width: 2, height: 2, yaw: 0}]\n"
        "- boxes: [{<<: [{label: van}, *a], yaw: 1, velocity: !!python/tuple [1, 2]}]\n-\n"
    )
    frames = open_frames(images / "rig.yaml")
    assert check_frames(frames).labels == {"car": 1, "van": 1}
    assert frames[1].annotations.values[0, 6:].tolist() == [1, 1, 2]


@pytest.mark.parametrize("name", ["on", "010", "1.10", "2024-01-31", "2024_01_31", "1e3", "true"])
def test_names_in_yaml_stay_text(tmp_path, name):
    write_image(tmp_path / name / "0.jpg", np.zeros((48, 64, 3), np.uint8))
    camera = json.dumps(clean_rig()["cameras"]["front"]).replace('"front"', name)
    (tmp_path / "rig.yaml").write_text(f"cameras:\n  {name}: {camera}\nframes:\n- scene: {name}")
    frame = load_frame(tmp_path)
    assert (frame.rig.names, frame.scene) == ((name,), name)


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
        ("a b c", "a c d", [1, 2]),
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
        "frames.0.boxes.0.length": 14.4,
    }
    cfg = Config({f"{name}_dataloader": dict(dataset={}) for name in ("train", "val", "test")})
    dataset.use_frames(cfg, str(save(images, changed(splits))))
    sets = [dataset.FrameDataset(classes=["car"], image_size=(8, 8), **own.dataset) for own in cfg.values()]
    assert [len(own) for own in sets] == [2, 1, 1]
    assert any(level == logging.WARNING and "frame 0: box 0" in text for level, text in said)
    with pytest.raises(InputError, match="frame 2: .*null"):
        DriveDataset(str(save(images, changed({"frames.2.boxes.0.label": None}))))

    def warnings_of(changes, **options):
        said.clear()
        dataset.FrameDataset(str(save(images, changed(changes))), ["car", "bus"], (8, 8), **options)
        return [text for level, text in said if level == logging.WARNING]

    assert warnings_of({}, history=True) == []
    with pytest.raises(InputError, match="1 boxes are 'Bus', not the class 'bus'"):
        warnings_of({"frames.2.boxes.0.label": "Bus"})
    assert "no history" in warnings_of({"frames.*.scene": str}, history=True)[0]
    with pytest.raises(InputError, match="nothing can be learned"):
        warnings_of({"frames.*.boxes": [], "frames.*.split": "train"}, split="train")


def test_doctor_checks_every_frame(cli, images):
    result = cli("doctor", save(images, clean_rig()))
    assert (result["frames"], result["labels"], result["warnings"]) == (3, {"car": 3}, [])
    (warning,) = cli("doctor", save(images, changed({"frames.2.boxes.0.length": 14.4})))["warnings"]
    assert "frame 2: box 0 (car) is 14.4 m long" in warning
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
    with pytest.raises(InputError, match="check box_layout"):
        check_frames(open_frames(data / "nuscenes-0916", box_layout="uniad-2025"))
    assert check_frames(open_frames(data / "lyft-a005"))[:2] == ([], dict(car=1028, pedestrian=25, truck=5))


@pytest.mark.parametrize(
    ("bearings", "is_right"),
    [
        (dict(front_left=125, front_right=55), False),
        (dict(front=0, left=-90, right=90), False),
        (dict(front=0, back=1), False),
        (dict(front_left=0, front_right=1), True),
        (dict(front_left=55, back_left=110, back=180, right=-90), True),
    ],
)
def test_a_camera_must_look_the_way_of_its_name(images, bearings, is_right):
    forward = pose(LOOKING_FORWARD, [1.7, 0, 1.5])
    cameras = {
        name: clean_rig()["cameras"]["front"]
        | dict(ego_from_camera=(yaw_pose(0, 0, np.radians(degrees)) @ forward).tolist())
        for name, degrees in bearings.items()
    }
    path = save(images, dict(cameras=cameras, trust_pairing=True))
    if is_right:
        assert len(open_frames(path)) == 3
    else:
        with pytest.raises(InputError, match="degrees from the ego frame's x axis"):
            open_frames(path)


def test_slow_cameras_are_out_of_step_past_the_longest_stagger():
    first, near, late = (
        [Path(f"{1700000000000 + 1000 * i + ms}.png") for i in range(3)] for ms in (0, 200, 600)
    )
    assert out_of_step(first, near) == [] and out_of_step(first, late) == [0, 1, 2]
