"""Whatever is done to a source of frames, it gives usable frames or an InputError that names it."""

import copy
import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from test_driving_datasets import P2, write_kitti
from test_frame_checks import CAR, clean_rig

from vit_backbone import InputError, open_frames
from vit_backbone.datasets.frames.checks import check_frames

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
STORED = Path(__file__).with_name("stored") / "v1/scenes"
TABLES = (
    "scene sample sample_data sample_annotation instance category sensor calibrated_sensor ego_pose splits"
)
K = [[50, 0, 32], [0, 50, 24], [0, 0, 1]]
CAMERA_FROM_LIDAR = [[0, -1, 0, 0], [0, 0, -1, 1.5], [1, 0, 0, 0], [0, 0, 0, 1]]
REMOVED = object()
VALUES = st.just(REMOVED) | st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(list(CAR)), inner, max_size=2)
    ),
    max_leaves=5,
)


def modern_infos(dataset):
    box = [-2, 1.65, 15, 4, 1.6, 2, 0] if dataset == "kitti" else [9, 0, 0.8, 4, 2, 1.6, 0]
    wider = (np.diag([0.9, 0.9, 1]) @ K).tolist()
    entries = [
        dict(
            token=str(i),
            timestamp=1.6e9 + i / 2,
            ego2global=np.eye(4).tolist(),
            lidar_points=dict(lidar2ego=np.eye(4).tolist()),
            images=dict(
                CAM2=dict(img_path="front/0.jpg", cam2img=K, lidar2cam=CAMERA_FROM_LIDAR, timestamp=1.6e9),
                CAM3=dict(img_path="back/0.jpg", cam2img=wider, lidar2cam=CAMERA_FROM_LIDAR, timestamp=1.6e9),
            ),
            instances=[dict(bbox_3d=box, bbox_label_3d=0, num_lidar_pts=5, num_radar_pts=0, velocity=[1, 0])],
        )
        for i in range(2)
    ]
    metainfo = dict(dataset=dataset, categories=dict(car=0, bus=1), info_version="mmdet3d_v1.4")
    return dict(metainfo=metainfo, data_list=entries)


def older_infos():
    pose = np.linalg.inv(CAMERA_FROM_LIDAR)
    view = dict(data_path="front/0.jpg", cam_intrinsic=K, timestamp=1.6e15)
    view |= dict(sensor2lidar_rotation=pose[:3, :3].tolist(), sensor2lidar_translation=pose[:3, 3].tolist())
    entry = dict(cams=dict(front=view), gt_boxes=[[9, 0, 0.8, 4, 2, 1.6, 0]], gt_names=["car"])
    entry |= dict(gt_velocity=[[1, 0]], num_lidar_pts=[5], num_radar_pts=[0], scene_token="a")
    for key in ("lidar2ego", "ego2global"):
        entry |= {f"{key}_rotation": [1, 0, 0, 0], f"{key}_translation": [0, 0, 0]}
    return dict(infos=[entry | dict(token=str(i), timestamp=1.6e15 + 5e5 * i) for i in range(2)])


def table(name):
    return json.loads((STORED / f"v1.0-generated/{name}.json").read_text())


CLEAN = {
    "rig.json": clean_rig(),
    "rig.yaml": clean_rig(),
    "older.pkl": older_infos(),
    **{f"{dataset}.pkl": modern_infos(dataset) for dataset in ("nuscenes", "kitti", "waymo")},
    **{f"tables/v1.0-generated/{name}.json": table(name) for name in TABLES.split()},
    "kitti/training/calib/1.txt": [["P2:", *P2.ravel().tolist()]],
    "kitti/training/label_2/1.txt": [["Car", 0, 0, 0, 1, 2, 3, 4, 1.5, 1.7, 4.2, -2, 1.65, 15, 0.3]],
    "kitti/ImageSets/train.txt": [["0"], ["1"]],
}
CLEAN = json.loads(json.dumps(CLEAN))  # so that no two entries share a list
KINDS = ["rig.json", "rig.yaml", ".pkl", "tables/", "kitti/"]


def as_bytes(name, content):
    if name.endswith(".txt"):
        rows = (" ".join(map(str, row)) if isinstance(row, list) else str(row) for row in content)
        return "\n".join(rows).encode()
    if name.endswith(".pkl"):
        return pickle.dumps(content)
    return (yaml.safe_dump if name.endswith(".yaml") else json.dumps)(content).encode()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for camera in ("front", "back"):
        (folder / camera).mkdir()
        for number in range(3):
            Image.new("RGB", (64, 48)).save(folder / camera / f"{number}.jpg")
    write_kitti(folder / "kitti")
    shutil.copytree(STORED, folder / "tables")
    for name, content in CLEAN.items():
        (folder / name).write_bytes(as_bytes(name, content))
    return folder


def read(root, name, raw):
    """The frames and the report of the source that the file is part of, while the file holds `raw`."""
    clean, source = (root / name).read_bytes(), name.partition("/")[0]
    (root / name).write_bytes(raw)
    try:
        options = {"older.pkl": dict(box_layout="mmdet3d-1.0"), "kitti": dict(split="train")}.get(source, {})
        records = open_frames(root / source, **options)
        return check_frames(records), [record.load() for record in records]
    finally:
        (root / name).write_bytes(clean)


def assert_usable_or_refused(root, name, raw):
    try:
        _, frames = read(root, name, raw)
    except InputError as error:
        assert str(root / name.partition("/")[0]) in str(error)
    else:
        for frame in frames:
            assert (
                np.isfinite(frame.annotations.values[:, :7]).all() and "None" not in frame.annotations.labels
            )
            assert frame.rig.intrinsics.isfinite().all() and frame.rig.ego_from_camera.isfinite().all()


def paths_in(node):
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    return [(key, *rest) for key, child in children for rest in [(), *paths_in(child)]]


def with_value(name, path, value):
    owner = content = copy.deepcopy(CLEAN[name])
    for key in path[:-1]:
        owner = owner[key]
    if value is REMOVED:
        del owner[path[-1]]
    else:
        owner[path[-1]] = value
    return as_bytes(name, content)


def files_of(kind):
    return st.sampled_from([name for name in CLEAN if kind in name])


@pytest.mark.parametrize(
    "name", [name for name in CLEAN if "/" not in name or "1.txt" in name or "scene." in name]
)
def test_the_undamaged_sources_pass(root, name):
    report, frames = read(root, name, as_bytes(name, CLEAN[name]))
    assert report.warnings == [] and len(frames[0].annotations)


@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data(), value=VALUES)
def test_any_value_anywhere(root, kind, data, value):
    name = data.draw(files_of(kind))
    path = data.draw(st.sampled_from(paths_in(CLEAN[name])))
    assert_usable_or_refused(root, name, with_value(name, path, value))


@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data(), inserted=st.binary(max_size=3), cut=st.sampled_from([0, 1, 3, 10**6]))
def test_any_bytes_anywhere(root, kind, data, inserted, cut):
    name = data.draw(files_of(kind))
    raw = (root / name).read_bytes()
    at = data.draw(st.integers(0, len(raw)))
    assert_usable_or_refused(root, name, raw[:at] + inserted + raw[at + cut :])


def in_tables(name):
    return f"tables/v1.0-generated/{name}.json"


@pytest.mark.parametrize(
    "name, path, value, message",
    [
        ("nuscenes.pkl", ("data_list", 1, "timestamp"), None, "the timestamp of entry 1"),
        ("nuscenes.pkl", ("data_list", 1, "instances", 0, "bbox_label_3d"), None, "frame 1: .*label None"),
        ("older.pkl", ("infos", 1, "gt_names"), [float("nan")], "frame 1: box 0 .*missing value"),
        ("older.pkl", ("infos", 1, "gt_names"), REMOVED, "frame 1: it has 1 gt_boxes and 0 gt_names"),
        (in_tables("category"), (0, "name"), None, "category.json, row 0: .*null name"),
        (in_tables("instance"), (1, "category_token"), "x", "instance.json, row 1: .*not in category.json"),
        (in_tables("sample_annotation"), (2, "size"), [2, 4], "annotation.json, row 2: size must"),
        (
            in_tables("sensor"),
            (1, "token"),
            table("sensor")[0]["token"],
            "sensor.json, row 1: an earlier row",
        ),
        (in_tables("sensor"), (1, "channel"), table("sensor")[2]["channel"], "frame 0: .*two key frames of"),
        ("nuscenes.pkl", ("data_list", 1, "images", "CAM3", "timestamp"), 1.6e9 + 0.5, "frame 1: .*of CAM3"),
        ("nuscenes.pkl", ("metainfo", "categories", "bus"), 0, "label 0 to both 'car' and 'bus'"),
        (in_tables("sample_data"), (2, "timestamp"), table("sample")[0]["timestamp"] + 10**6, "out of step"),
        (in_tables("splits"), ("val",), ["gone"], "such as 'gone', have no frames"),
        (in_tables("splits"), ("val",), table("splits")["train"], "are in 'train' too"),
    ],
)
def test_errors_name_the_entry(root, name, path, value, message):
    with pytest.raises(InputError, match=message):
        read(root, name, with_value(name, path, value))


@pytest.mark.parametrize(
    "name, path, value, message",
    [
        ("nuscenes.pkl", ("data_list", 1, "images", "CAM3"), REMOVED, "frame 1: only one .*camera CAM3"),
        ("nuscenes.pkl", ("data_list", 1, "timestamp"), 1.6e9 + 500, "500 seconds or more.*milliseconds"),
    ],
)
def test_warnings_name_the_entry(root, name, path, value, message):
    (warning,) = read(root, name, with_value(name, path, value))[0].warnings
    assert re.search(message, warning), warning


@pytest.mark.parametrize("key", ["velocity", "num_lidar_pts", "num_radar_pts"])
def test_none_means_absent_in_an_info_file(root, key):
    path = ("data_list", 1, "instances", 0, key)
    none, absent = (
        read(root, "nuscenes.pkl", with_value("nuscenes.pkl", path, v))[1] for v in (None, REMOVED)
    )
    np.testing.assert_equal(vars(none[1].annotations), vars(absent[1].annotations))
    assert none[1].annotations.points != 0
