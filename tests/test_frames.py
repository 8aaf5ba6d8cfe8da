import json
import os
import pickle
import shutil

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation

from vit_backbone import InputError, load_frame, open_frames
from vit_backbone.datasets.frames import table_index
from vit_backbone.datasets.nuscenes import official_split
from vit_backbone.datasets.results_file import from_results, to_results, with_attributes
from vit_backbone.datasets.scenes.capture import Scene
from vit_backbone.datasets.scenes.write import VERSION_FOLDER, write_scenes
from vit_backbone.evaluation.nuscenes import Truth, score
from vit_backbone.geometry.boxes import Boxes


def assert_same_frame(a, b, atol=1e-4):
    assert a.rig.names == b.rig.names and a.rig.sizes == b.rig.sizes
    np.testing.assert_allclose(a.rig.intrinsics, b.rig.intrinsics, atol=atol)
    np.testing.assert_allclose(a.rig.ego_from_camera, b.rig.ego_from_camera, atol=atol)
    np.testing.assert_allclose(a.annotations.values[:, :7], b.annotations.values[:, :7], atol=atol)
    assert list(a.annotations.labels) == list(b.annotations.labels)


def assert_ground_truth_scores_perfectly(records):
    truths = {r.token: Truth(r.annotations.moved(r.world_from_ego), r.world_from_ego[:2, 3]) for r in records}
    written = to_results({token: truth.boxes[truth.boxes.points != 0] for token, truth in truths.items()})
    scores = score(truths, from_results(json.loads(json.dumps(written))))
    assert scores.present
    for name in scores.present:
        own = [t.boxes[t.boxes.labels == name] for t in truths.values()]
        # As in the devkit, a term with nothing to measure it against is 1.
        unknown = {
            "AAE": all((b.attributes == "").all() for b in own),
            "AVE": all(np.isnan(b.values[:, 7]).all() for b in own),
        }
        expected = {key: float(key == "AP" or unknown.get(key, False)) for key in scores.per_class[name]}
        assert scores.per_class[name] == pytest.approx(expected, abs=1e-9)


def assert_matches_devkit(root, version, records):
    from nuscenes.nuscenes import NuScenes

    nusc = NuScenes(version, str(root), verbose=False)
    for record in records:
        sample = nusc.get("sample", record.token)
        pixels, _ = record.rig.project(record.annotations.values[:, :3])
        for camera, name in enumerate(record.rig.names):
            _, boxes, k = nusc.get_sample_data(sample["data"][name], box_vis_level=2)
            centres = np.array([box.center for box in boxes]) @ k.T
            ahead = centres[:, 2] > 1
            np.testing.assert_allclose(
                pixels[camera][ahead], (centres[:, :2] / centres[:, 2:])[ahead], atol=1e-3
            )
        written = to_results({record.token: record.annotations.moved(record.world_from_ego)})["results"][
            record.token
        ]
        for ours, token in zip(written, sample["anns"], strict=True):
            theirs = nusc.get("sample_annotation", token)
            np.testing.assert_allclose(
                ours["translation"] + ours["size"], theirs["translation"] + theirs["size"], atol=1e-6
            )
            assert abs(np.dot(ours["rotation"], theirs["rotation"])) == pytest.approx(1, abs=1e-9)


def test_lyft_tables(data, oracle, tmp_path):
    oracle("nuscenes")
    records = open_frames(data / "lyft-tables")
    assert len(records) == 1 and len(records[0].rig) == 7 and len(records[0].annotations) == 4
    shutil.copytree(data / "lyft-tables", tmp_path / "v1")
    (tmp_path / "maps").mkdir()
    Image.new("L", (2, 2)).save(tmp_path / "maps/map_raster_palo_alto.png")
    assert_matches_devkit(tmp_path, "v1", records)
    assert_ground_truth_scores_perfectly(records)
    with pytest.raises(InputError, match="host-a101_cam0.*does not exist"):
        records[0].load()


def test_generated_tables_open_in_the_devkit(scenes, oracle):
    oracle("nuscenes")
    records = open_frames(scenes)
    assert_matches_devkit(scenes, VERSION_FOLDER, records)
    assert_ground_truth_scores_perfectly(records)


def test_the_devkit_takes_results_with_other_datasets_classes(oracle, tmp_path):
    oracle("nuscenes")
    from nuscenes.eval.common.loaders import load_prediction
    from nuscenes.eval.detection.data_classes import DetectionBox

    labels = ["car", "cyclist", "tram", "Pedestrian", "van"]
    boxes = with_attributes(Boxes.of([[x, 0, 1, 4, 2, 2, 0, 0, 0] for x in range(5)], labels))
    (tmp_path / "results.json").write_text(json.dumps(to_results({"a": boxes, "b": Boxes.of()})))
    theirs, _ = load_prediction(str(tmp_path / "results.json"), 500, DetectionBox)
    assert [(box.translation[0], box.detection_name, box.attribute_name) for box in theirs.all] == [
        (0, "car", "vehicle.parked"),
        (1, "bicycle", "cycle.with_rider"),
        (3, "pedestrian", "pedestrian.standing"),
        (4, "car", "vehicle.parked"),
    ]


def test_generated_scenes_are_seeded_and_splits_share_nothing(scenes):
    train, val = (open_frames(scenes, split=split) for split in ("train", "val"))
    assert (len(train), len(val)) == (3, 9) and not {r.scene for r in train} & {r.scene for r in val}
    assert not np.isin(train[0].annotations.values[:, 3], val[0].annotations.values[:, 3]).any()
    stored, fresh = val[4].load(), Scene(0, "val", 1, 3, (126, 224)).frame(1)
    assert_same_frame(stored, fresh, atol=1e-6)
    np.testing.assert_allclose(stored.annotations.values[:, 7:], fresh.annotations.values[:, 7:], atol=1e-4)
    assert (torch.stack(stored.images).float() - torch.stack(fresh.images)).abs().mean() < 3
    with pytest.raises(InputError, match="holds something else"):
        write_scenes(scenes, seed=1)


def test_rendered_actors_lie_where_their_boxes_project():
    from vit_backbone.geometry.boxes import corners

    scene, checked = Scene(0, "val", 0, 3), 0
    frame = scene.frame(1)
    pixels, visible = frame.rig.project(corners(frame.annotations.values).reshape(-1, 3))
    for box, actor in enumerate(scene.capture(1).actors[:6]):
        if (
            not (cameras := visible[:, 8 * box : 8 * box + 8].all(1).nonzero()).numel()
            or frame.annotations.points[box] < 200
        ):
            continue
        shape, scene.renderer.shapes[actor] = scene.renderer.shapes[actor], []
        changed = (scene.frame(1).images[cameras[0]] != frame.images[cameras[0]]).any(0).nonzero().flip(1)
        scene.renderer.shapes[actor] = shape
        outline = pixels[int(cameras[0]), 8 * box : 8 * box + 8]
        assert (changed >= outline.amin(0) - 2.5).all() and (changed <= outline.amax(0) + 2.5).all()
        checked += len(changed) > 0
    assert checked


def test_official_splits(oracle):
    oracle("nuscenes")
    from nuscenes.utils import splits

    for version, train, val in (
        ("v1.0-trainval", splits.train, splits.val),
        ("v1.0-mini", splits.mini_train, splits.mini_val),
    ):
        assert official_split("val", train + val, version) == val
        assert official_split("train", train + val, version) == train


def test_tables_stream_and_a_cut_one_is_named(scenes, tmp_path):
    folder = shutil.copytree(scenes / VERSION_FOLDER, tmp_path / "v")
    table = folder / "sample_data.json"
    assert list(table_index.iter_rows(table)) == json.loads(table.read_text())
    table.write_text(table.read_text()[:-1])
    with pytest.raises(InputError, match="sample_data.json is cut off"):
        open_frames(folder)


def test_the_index_cache_is_used_until_a_table_changes(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(table_index, "_CACHE_FROM", 1)
    folder = shutil.copytree(scenes / VERSION_FOLDER, tmp_path / "v")
    first = open_frames(folder)[5]
    with monkeypatch.context() as patch:
        patch.delattr(table_index, "_build")
        assert_same_frame(open_frames(folder)[5], first)
    (folder / "sample_annotation.json").write_text("[]")
    assert len(open_frames(folder)[5].annotations) == 0


@pytest.fixture
def sample(data, tmp_path):
    folder = tmp_path / "sample"
    folder.mkdir()
    for image in (data / "nuscenes-sample").glob("*.jpg"):
        shutil.copyfile(image, folder / image.name)
    path = next((data / "nuscenes-sample").glob("*.pkl"))
    return folder, pickle.loads(path.read_bytes()), open_frames(path)


@pytest.mark.parametrize("layout", ["bevformer", "mmdet3d-1.0", "uniad-2025"])
def test_older_info_files(sample, layout):
    folder, content, records = sample
    info, boxes = (
        content["data_list"][0],
        np.array([item["bbox_3d"] for item in content["data_list"][0]["instances"]]),
    )
    if layout != "mmdet3d-1.0":
        boxes = boxes[:, [0, 1, 2, 4, 3, 5, 6]]
    if layout == "bevformer":
        boxes[:, 6] = -boxes[:, 6] - np.pi / 2
    old = dict(
        token="t",
        timestamp=info["timestamp"] * 1e6,
        gt_boxes=boxes,
        gt_names=records[0].annotations.labels.copy(),
        cams={},
    )
    old["gt_velocity"] = np.array([item["velocity"] for item in info["instances"]])
    for key, matrix in (("lidar2ego", info["lidar_points"]["lidar2ego"]), ("ego2global", info["ego2global"])):
        old[f"{key}_rotation"] = np.roll(Rotation.from_matrix(np.array(matrix)[:3, :3]).as_quat(), 1).tolist()
        old[f"{key}_translation"] = np.array(matrix)[:3, 3]
    for name, view in info["images"].items():
        pose = np.linalg.inv(view["lidar2cam"])
        old["cams"][name] = dict(
            data_path=f"./data/nuscenes/samples/{name}/{view['img_path']}",
            cam_intrinsic=np.array(view["cam2img"]),
            sensor2lidar_rotation=pose[:3, :3],
            sensor2lidar_translation=pose[:3, 3],
        )
    (folder / "old.pkl").write_bytes(pickle.dumps({"infos": [old], "metadata": {}}, protocol=2))
    with pytest.raises(InputError, match="old.pkl.*box_layout"):
        open_frames(folder)
    assert_same_frame(load_frame(folder, box_layout=layout), records[0])
    assert_ground_truth_scores_perfectly(open_frames(folder, box_layout=layout))
    with pytest.raises(InputError, match="wider than long"):
        load_frame(folder, box_layout="bevformer" if layout == "mmdet3d-1.0" else "mmdet3d-1.0")


def test_modern_info_files_map_classes_by_name(sample):
    folder, content, records = sample
    assert_ground_truth_scores_perfectly(records)
    content["metainfo"]["categories"] = {
        name: 9 - label for name, label in content["metainfo"]["categories"].items()
    }
    for item in content["data_list"][0]["instances"]:
        item["bbox_label_3d"] = 9 - item["bbox_label_3d"] if item["bbox_label_3d"] >= 0 else -1
    (folder / "new.pkl").write_bytes(pickle.dumps(content))
    assert_same_frame(load_frame(folder), records[0])


def test_an_info_file_that_would_run_code_is_refused(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "bad.pkl").write_bytes(pickle.dumps({"infos": [MakesFolder()]}))
    with pytest.raises(InputError, match="bad.pkl.*could run code"):
        load_frame(tmp_path / "bad.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def rig_file(scenes, tmp_path):
    record = open_frames(scenes)[0]
    cameras = {}
    for name, path, k, pose in zip(
        record.rig.names, record.paths, record.rig.intrinsics, record.rig.ego_from_camera
    ):
        cameras[name] = dict(images=str(path), intrinsics=k.tolist(), ego_from_camera=pose.tolist())
    boxes = [
        dict(
            label=str(label),
            centre=box[:3],
            velocity=box[7:],
            **dict(zip(("length", "width", "height", "yaw"), box[3:7])),
        )
        for box, label in zip(record.annotations.values.tolist(), record.annotations.labels)
    ]
    content = dict(
        version=1, cameras=cameras, frames=[dict(world_from_ego=record.world_from_ego.tolist(), boxes=boxes)]
    )

    def save(suffix=".yaml"):
        text = json.dumps(content) if suffix == ".json" else yaml.safe_dump(content, sort_keys=False)
        (tmp_path / f"rig{suffix}").write_text(text, encoding="utf-8-sig", newline="\r\n")
        return tmp_path / f"rig{suffix}"

    return content, save, record


@pytest.mark.parametrize("suffix", [".YML", ".json"])
def test_rig_files_in_every_notation(rig_file, suffix):
    content, save, record = rig_file
    first, second, third, *_ = content["cameras"].values()
    for camera, key, roll in ((first, "quaternion_xyzw", 0), (second, "quaternion_wxyz", 1)):
        pose = np.array(camera["ego_from_camera"])
        quaternion = np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), roll)
        camera["ego_from_camera"] = {"translation": pose[:3, 3].tolist(), key: quaternion.tolist()}
    (fx, _, cx), (_, fy, cy), _ = first["intrinsics"]
    first["intrinsics"] = dict(fx=f"{fx:.9e}", fy=fy, cx=cx, cy=cy)
    third["ego_from_camera"] = sum(third["ego_from_camera"][:3], [])
    assert_same_frame(load_frame(save(suffix)), record)
    assert_ground_truth_scores_perfectly(open_frames(save(suffix)))


@pytest.mark.parametrize(
    "key, change, message",
    [
        ("ego_from_camera", lambda m: np.linalg.inv(m).tolist(), "looks inverted"),
        ("ego_from_camera", lambda m: np.transpose(m).tolist(), "transpose"),
        ("ego_from_camera", lambda m: dict(translation=[0, 0, 1], rotation=[1, 0, 0, 0]), "quaternion_wxyz"),
        ("ego_from_camera", lambda m: np.eye(4).tolist(), "straight up"),
        ("intrinsics", lambda k: (np.array(k) * [[2], [2], [1]]).tolist(), "do not fit the image size"),
        ("intrinsics", lambda k: (np.array(k) * [[0.5], [0.5], [1]]).tolist(), "do not fit the image size"),
        ("distorsion", lambda _: [0.1], "unknown key 'distorsion'"),
        ("distortion", lambda _: dict(model="fisheye", coefficients=[0.1] * 5), "fisheye"),
    ],
)
@pytest.mark.parametrize("name", ["CAM_FRONT", "CAM_BACK_LEFT"])
def test_bad_rigs_name_the_file_and_camera(rig_file, name, key, change, message):
    content, save, _ = rig_file
    content["cameras"][name][key] = change(content["cameras"][name].get(key))
    with pytest.raises(InputError, match=f"rig.yaml.*{name}.*{message}"):
        load_frame(save())


@pytest.mark.parametrize("names", [("9", "10"), ("1.15", "1.2")])
def test_image_folders_pair_in_natural_order(rig_file, tmp_path, names):
    content, save, _ = rig_file
    del content["frames"]
    for index, camera in enumerate(content["cameras"].values()):
        camera["images"] = f"相机 {index}"
        (tmp_path / camera["images"]).mkdir()
        for number, name in zip((9, 10), names):
            Image.new("L", (224, 126), number).save(tmp_path / camera["images"] / f"{'0' * index}{name}.PNG")
    assert [int(image.max()) for image in load_frame(save(), 1).images] == [10] * 6
    (tmp_path / f"相机 0/{names[0]}.PNG").unlink()
    with pytest.raises(InputError, match="'CAM_FRONT': 1"):
        load_frame(save())


def test_a_root_with_linked_tables_and_several_versions(scenes, tmp_path):
    (tmp_path / "v1.0-test").symlink_to(scenes / VERSION_FOLDER)
    (tmp_path / "v1.0-trainval").symlink_to(scenes / VERSION_FOLDER)
    assert open_frames(tmp_path, split="val")[0].paths[0].is_relative_to(tmp_path / "samples")
    with pytest.raises(InputError, match="Several sources"):
        open_frames(tmp_path)
