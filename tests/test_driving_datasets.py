"""KITTI's folders, and the info files of KITTI, Lyft and Waymo."""

import pickle

import numpy as np
import pytest
from helpers import LOOKING_FORWARD
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vit_backbone import InputError, load_frame, open_frames
from vit_backbone.datasets.frames import list_splits
from vit_backbone.datasets.frames.checks import check_frames
from vit_backbone.datasets.frames.record import predecessor
from vit_backbone.datasets.nuscenes import official_split
from vit_backbone.geometry.boxes import corners
from vit_backbone.geometry.poses import apply, pose, yaw_pose

P2 = np.array([[70, 0, 60, 4.5], [0, 70, 18, 0.2], [0, 0, 1, 0.003]])
CAR = "Car 0 0 0 1 2 3 4 1.5 1.7 4.2 -2 1.65 15 0.3"
DONT_CARE = "DontCare -1 -1 -10 80 16 90 20 -1 -1 -1 -1000 -1000 -1000 -10"


def outlines(record, camera=0):
    """[K, 4]: each box's left, top, right and bottom in the image."""
    pixels = record.rig.project(corners(record.annotations.values).reshape(-1, 3))[0][camera].reshape(
        -1, 8, 2
    )
    pixels = pixels.numpy().clip(0, np.array(record.rig.sizes[camera][::-1]) - 1)
    return np.hstack([pixels.min(1), pixels.max(1)])


def write_kitti(root, labels=(CAR, DONT_CARE)):
    files = {"ImageSets/train.txt": "0\n1\n\n", "ImageSets/val.txt": "2"}
    (root / "training/image_2").mkdir(parents=True, exist_ok=True)
    for name in "012":
        Image.new("RGB", (124, 37)).save(root / f"training/image_2/{name}.png")
        files[f"training/calib/{name}.txt"] = "P0: 1\nP2: " + " ".join(map(str, P2.ravel()))
        files[f"training/label_2/{name}.txt"] = "\n".join(labels)
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text, "utf-8-sig", newline="\r\n")
    return root


def test_real_kitti_boxes_project_onto_their_2d_boxes(data):
    root, errors = data / "kitti", []
    train, val = (open_frames(root, split=split) for split in ("train", "val"))
    assert (len(train), len(val)) == (742, 224) and check_frames(val).warnings == []
    for record in val:
        rows = [
            line.split() for line in (root / f"training/label_2/{record.token}.txt").read_text().splitlines()
        ]
        given = np.array([row[4:8] for row in rows if row[0] != "DontCare"], float)
        errors += np.abs(outlines(record) - given)[record.annotations.labels == "car"].max(1).tolist()
        assert len(record.ignored_regions[0]) == len(rows) - len(given)
    assert np.median(errors) < 1 and np.quantile(errors, 0.9) < 3
    boxes = np.concatenate([record.annotations.values for record in val])
    assert abs(np.median((boxes[:, 2] - boxes[:, 5] / 2)[boxes[:, 0] < 20])) < 0.15


@given(x=st.floats(-9, 9), z=st.floats(8, 60), rotation=st.floats(-3.14, 3.14))
def test_a_kitti_box_keeps_its_nose(tmp_path_factory, x, z, rotation):
    line = f"Person_sitting 0 0 0 1 2 3 4 1.5 1.7 4.2 {x} 1.65 {z} {rotation} 0.9"
    frame = load_frame(write_kitti(tmp_path_factory.getbasetemp() / "kitti", [line]))
    nose = P2 @ [x + 2.1 * np.cos(rotation), 1.65, z - 2.1 * np.sin(rotation), 1]
    ours = corners(frame.annotations.values)[0, :2].mean(0)
    np.testing.assert_allclose(frame.rig.project(ours[None])[0][0, 0], nose[:2] / nose[2], atol=1e-6)
    assert ours[2] == pytest.approx(0) and frame.annotations.labels.tolist() == ["person_sitting"]


@given(place=st.integers(0, 14), word=st.sampled_from(["", "nan", "-1", "1e999", "x y", "0", "1,5"]))
def test_any_kitti_line_gives_a_box_or_names_the_line(tmp_path_factory, place, word):
    words = CAR.split()
    words[place] = word
    try:
        frame = load_frame(write_kitti(tmp_path_factory.getbasetemp() / "kitti", [CAR, " ".join(words)]))
    except InputError as error:
        assert "label_2/0.txt, line 2" in str(error)
    else:
        assert np.isfinite(frame.annotations.values[:, :7]).all() and len(frame.annotations) == 2


def test_kitti_splits_and_their_faults(tmp_path):
    root = write_kitti(tmp_path)
    assert list_splits(root) == list_splits(root / "training") == ["train", "val"]
    assert [record.token for record in open_frames(root / "training", split="train")] == ["0", "1"]
    assert load_frame(root, split="val").ignored_regions[0].tolist() == [[80, 16, 90, 20]]
    (root / "ImageSets/val.txt").write_text("1\n2")
    with pytest.raises(InputError, match="of 'val', such as '1', are in 'train'.*trust_splits.*trust.yaml"):
        open_frames(root, split="val")
    (root / "notes.yaml").write_text("author: me")
    (root / "trust.yaml").write_text("trust_splits: true")
    assert len(open_frames(root, split="val")) == 2
    (root / "training/label_2/2.txt").unlink()
    with pytest.raises(InputError, match="frame 2: .*label_2/2.txt"):
        check_frames(open_frames(root))
    (root / "ImageSets/val.txt").write_text("7")
    with pytest.raises(InputError, match="val.txt lists '7'"):
        open_frames(root, split="val")


def test_kitti_files_may_end_in_upper_case(tmp_path):
    for path in list(write_kitti(tmp_path).rglob("*.*")):
        path.rename(path.with_suffix(path.suffix.upper()))
    assert list_splits(tmp_path) == ["train", "val"]
    assert check_frames(open_frames(tmp_path, split="train"))[:2] == ([], {"car": 2})


def test_parked_cars_stand_still_in_a_real_kitti_drive(data):
    frames, tracks = open_frames(data / "kitti-tracking"), {}
    report = check_frames(frames)
    assert (report.warnings, sum(report.labels.values()), report.with_history) == ([], 3030, 446)
    for frame in frames:
        boxes = frame.annotations.moved(frame.world_from_ego)
        for track, box in zip(boxes.ids, boxes.values):
            tracks.setdefault(track, []).append(box)
    route = np.diff([frame.world_from_ego[:2, 3] for frame in frames], axis=0)
    assert len(tracks) == 98 and np.linalg.norm(route, axis=1).sum() == pytest.approx(332, 0.01)
    # Most of the objects are parked, and the car passes each for tens of metres.
    assert np.median([np.linalg.norm(track[-1][:2] - track[0][:2]) for track in tracks.values()]) < 0.5
    assert np.nanmedian(np.linalg.norm(np.vstack(list(tracks.values()))[:, 7:], axis=1)) < 0.3


def write_drive(folder, name):
    """North at 10 m/s, past a parked car and behind one that keeps its distance."""
    (folder / "image_02" / name).mkdir(parents=True)
    imu = ["Tr_velo_cam 0 -1 0 0 0 0 -1 0 1 0 0 0", "Tr_imu_velo 1 0 0 -1 0 1 0 0 0 0 1 0"]
    calib = ["P2: " + " ".join(map(str, P2.ravel())), "R_rect 1 0 0 0 1 0 0 0 1", *imu]
    files = dict(calib=calib, oxts=[], label_02=[])
    for i in range(3):
        Image.new("RGB", (124, 37)).save(folder / "image_02" / name / f"{i:06}.png")
        files["oxts"].append(f"{49 + np.degrees(i / 6378137)} 8.4 100 0 0 {np.pi / 2}" + " 0" * 24)
        parked = CAR.replace("-2 1.65 15", f"3 1.65 {20 - i}")
        files["label_02"] += [f"{i} -1 {DONT_CARE}", f"{i} 4 {parked}", f"{i} 9 {CAR[:-3]} -1.57"]
    for kind, lines in files.items():
        (folder / kind).mkdir(exist_ok=True)
        (folder / kind / f"{name}.txt").write_text("\n".join(lines))


def test_kittis_tracking_layout(tmp_path):
    for name in ("0000", "0003"):
        write_drive(tmp_path / "training", name)
    (tmp_path / "ImageSets").mkdir()
    (tmp_path / "ImageSets/val.txt").write_text("0003\n")
    frames = open_frames(tmp_path, split="val")
    assert list_splits(tmp_path) == ["val"] and check_frames(open_frames(tmp_path)).scenes == 2
    last = frames[2].load()
    assert (last.scene, last.seconds, last.annotations.ids.tolist()) == ("0003", 0.2, [4, 9])
    np.testing.assert_allclose(last.world_from_ego, yaw_pose(0, 3, np.pi / 2, -1.65), atol=1e-5)
    np.testing.assert_allclose(last.annotations.values[:, 7:], [[0, 0], [10, 0]], atol=1e-4)
    (tmp_path / "training/oxts/0003.txt").write_text("49 8.4 100 0 0 0")
    with pytest.raises(InputError, match="oxts/0003.txt has no line for frame 2"):
        open_frames(tmp_path)


def test_a_real_kitti_info_file(data):
    path = data / "info-files/000008.pkl"
    frame, items = load_frame(path), pickle.loads(path.read_bytes())["data_list"][0]["instances"]
    assert frame.annotations.labels.tolist() == ["car"] * 6
    assert frame.ignored_regions[0].tolist() == [item["bbox"] for item in items[6:]]
    centres = frame.rig.project(frame.annotations.values[:, :3])[0][0]
    np.testing.assert_allclose(centres, [item["center_2d"] for item in items[:6]], atol=1e-3)
    np.testing.assert_allclose(outlines(frame), [item["bbox"] for item in items[:6]], atol=2.5)


def test_a_real_lyft_info_file(data, tmp_path):
    content = (data / "info-files/lyft_infos.pkl").read_bytes()
    (tmp_path / "lyft.pkl").write_bytes(content)
    with pytest.raises(InputError, match="is missing. Put it in .*v1.01-train/images"):
        load_frame(tmp_path)
    entry = pickle.loads(content)["data_list"][0]
    (tmp_path / "v1.01-train/images").mkdir(parents=True)
    for view in entry["images"].values():
        Image.new("L", (1224, 1024)).save(tmp_path / "v1.01-train/images" / view["img_path"])
    records = open_frames(tmp_path)
    assert check_frames(records).warnings == []
    assert records[0].annotations.labels.tolist() == ["car", "other_vehicle", "pedestrian"]
    back = entry["images"]["CAM_BACK"]
    wanted = np.array(back["cam2img"]) @ apply(
        np.array(back["lidar2cam"]), np.array(entry["instances"][0]["bbox_3d"][:3])
    )
    pixels, visible = records[0].rig.select(["CAM_BACK"]).project(records[0].annotations.values[:1, :3])
    assert visible.all() and np.allclose(pixels[0, 0], wanted[:2] / wanted[2], atol=1e-3)


@pytest.mark.parametrize("version", ["1.1", "mmdet3d_v1.4"])
def test_waymo_info_files(oracle, tmp_path, version):
    """Written as mmdet3d's converters write them, and compared with mmdet3d's own boxes.

    Its camera models read `cam_sync_instances`; `instances` are where the lidar saw them.
    """
    oracle("mmdet3d")
    from mmdet3d.structures import LiDARInstance3DBoxes

    box, views = [14, 6, 0.1, 4.5, 2, 1.6, 0.7], {}
    for number, name in enumerate(("CAM_FRONT", "CAM_FRONT_LEFT")):
        ego_from_camera = yaw_pose(1.5, 0, 0.02 + 0.8 * number, 2.1) @ pose(LOOKING_FORWARD, 0)
        cam2img = [[100, 0, 48, 0], [0, 100, 32, 0], [0, 0, 1, 0]]
        views[name] = dict(img_path="1000.jpg", cam2img=cam2img, lidar2cam=np.linalg.inv(ego_from_camera))
        (tmp_path / f"training/image_{number}").mkdir(parents=True)
        Image.new("L", (96, 64), 100 * number).save(tmp_path / f"training/image_{number}/1000.jpg")
    stored = box
    if version == "1.1":
        stored = [*apply(views["CAM_FRONT"]["lidar2cam"], np.array(box[:3])), 4.5, 1.6, 2, -0.7 - np.pi / 2]
    entry = dict(images=views, ego2global=np.eye(4), lidar_points={})
    entry["cam_sync_instances"] = [dict(bbox_3d=stored, bbox_label_3d=0, num_lidar_pts=9)]
    entry["instances"] = [dict(bbox_3d=np.add(stored, 0.5), bbox_label_3d=0, num_lidar_pts=9)] * 2
    entries = [entry | dict(timestamp=1_550_000_000_000_000 + 100_000 * i) for i in range(2)]
    content = dict(metainfo=dict(dataset="waymo", info_version=version), data_list=entries)
    for split in ("train", "val"):
        (tmp_path / f"waymo_infos_{split}.pkl").write_bytes(pickle.dumps(content))
    (tmp_path / "waymo_dbinfos_train.pkl").touch()
    records = open_frames(tmp_path, split="val")
    assert list_splits(tmp_path) == ["train", "val"] and predecessor(records, 1, records[1]) is not None
    frame = records[1].load()
    assert [int(image.max()) for image in frame.images] == [0, 100] and frame.annotations.labels == ["car"]
    theirs = LiDARInstance3DBoxes([box]).corners[0].numpy()
    for camera, view in enumerate(views.values()):
        pixels = apply(view["lidar2cam"], theirs) @ np.array(cam2img)[:, :3].T
        pixels = (pixels[:, :2] / pixels[:, 2:]).clip(0, (95, 63))
        np.testing.assert_allclose(outlines(frame, camera)[0], [*pixels.min(0), *pixels.max(0)], atol=1e-3)
    assert frame.annotations.values[0, 6] == pytest.approx(0.7)


def open_infos(folder, rows):
    """Frames from rows of scene, timestamp and the points in the frame's one box."""
    lidar2cam = np.linalg.inv(pose(LOOKING_FORWARD, (0, 0, 1.5)))
    view = dict(img_path="a.png", cam2img=[[50, 0, 32], [0, 50, 20], [0, 0, 1]], lidar2cam=lidar2cam)
    shared = dict(ego2global=np.eye(4), images={"front": view}, lidar_points=dict(lidar2ego=np.eye(4)))
    car = dict(bbox_3d=[6, 0, 0.8, 4, 2, 1.6, 0], bbox_label_3d=0)
    entries = [
        shared | dict(scene_token=scene, timestamp=time, instances=[car | dict(num_lidar_pts=points)])
        for scene, time, points in rows
    ]
    Image.new("RGB", (64, 40)).save(folder / "a.png")
    content = dict(metainfo=dict(categories={"car": 0}), data_list=entries)
    (folder / "infos.pkl").write_bytes(pickle.dumps(content))
    return open_frames(folder)


@given(unit=st.sampled_from([1, 1e6, 1e9]), rows=st.permutations([(s, i) for s in "ab" for i in range(3)]))
def test_history_survives_any_unit_order_and_clock(tmp_path_factory, unit, rows):
    frames = open_infos(tmp_path_factory.mktemp("infos"), [(scene, 0.5 * i * unit, 5) for scene, i in rows])
    assert [frame.seconds for frame in frames] == [0, 0.5, 1] * 2
    assert [predecessor(frames, i, frame) is not None for i, frame in enumerate(frames)] == [0, 1, 1] * 2


def test_zero_points_hide_a_box_only_where_points_were_counted(tmp_path):
    counted = open_infos(tmp_path, [("a", 0, 0), ("a", 1, 5)])
    assert [frame.annotations.points[0] for frame in counted] == [0, 5] and check_frames(
        counted
    ).warnings == []
    uncounted = open_infos(tmp_path, [("a", 0, 0), ("a", 1, 0)])
    assert [frame.annotations.points[0] for frame in uncounted] == [-1, -1]


def test_mini_splits_within_the_full_tables(oracle):
    oracle("nuscenes")
    from nuscenes.utils import splits

    for name in ("mini_train", "mini_val"):
        found = official_split(name, splits.train + splits.val, "v1.0-trainval")
        assert sorted(found) == sorted(getattr(splits, name))
