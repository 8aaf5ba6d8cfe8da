import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from vit_backbone import BEVGrid, load_frame, open_frames
from vit_backbone.datasets.nuscenes import CLASSES, DETECTION_NAMES, RACK
from vit_backbone.datasets.results_file import to_results, with_attributes
from vit_backbone.datasets.scenes.write import VERSION_FOLDER
from vit_backbone.evaluation.nuscenes import ERRORS, Truth, score
from vit_backbone.geometry.boxes import Boxes
from vit_backbone.geometry.poses import yaw_pose


def with_every_class(scenes, root, rng):
    """The generated tables with their objects relabelled, and a rack around some of them."""
    shutil.copytree(scenes / "maps", root / "maps")
    folder = shutil.copytree(scenes / VERSION_FOLDER, root / VERSION_FOLDER)
    instances, annotations = (
        json.loads((folder / f"{t}.json").read_text()) for t in ("instance", "sample_annotation")
    )
    names = [name for name in DETECTION_NAMES if name != "vehicle.trailer"] + ["animal"]
    for instance in instances:
        instance["category_token"] = str(rng.choice(names + ["vehicle.bicycle"] * 3))
    instances.append({"token": "rack", "category_token": RACK})
    for row in annotations[::4]:
        annotations.append(
            row | {"token": row["token"] + "r", "instance_token": "rack", "prev": "", "next": ""}
        )
    for row in annotations[::5]:
        row.update(attribute_tokens=[], prev="", next="")
    categories = [{"token": name, "name": name} for name in [*names, RACK]]
    for name, rows in dict(instance=instances, sample_annotation=annotations, category=categories).items():
        (folder / f"{name}.json").write_text(json.dumps(rows))


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_the_devkits(scenes, oracle, tmp_path, seed):
    oracle("nuscenes")
    from nuscenes.eval.detection.config import config_factory
    from nuscenes.eval.detection.evaluate import DetectionEval
    from nuscenes.nuscenes import NuScenes

    rng = np.random.default_rng(seed)
    with_every_class(scenes, tmp_path, rng)
    (tmp_path / VERSION_FOLDER / "splits.json").write_text(
        json.dumps({"mine": ["val-00000", "val-00001", "val-00002"]})
    )
    truths, found = {}, {}
    for record in open_frames(tmp_path, split="mine"):
        truth = record.annotations.moved(record.world_from_ego)
        truths[record.token] = Truth.of(record)
        copies = truth[rng.integers(len(truth), size=40)]
        values = np.nan_to_num(copies.values) + rng.normal(size=(40, 9)) * [
            0.6,
            0.6,
            0.1,
            0,
            0,
            0,
            1,
            0.5,
            0.5,
        ]
        values[:, 3:6] *= rng.uniform(0.7, 1.3, (40, 3))
        values[:5, :2] += rng.uniform(-40, 40, (5, 2))
        labels = [label if label in CLASSES else rng.choice(CLASSES) for label in copies.labels]
        found[record.token] = with_attributes(
            Boxes.of(values, labels, rng.random(40).round(seed + 1))
        )  # with ties
    (tmp_path / "results.json").write_text(json.dumps(to_results(found)))

    nusc, config = (
        NuScenes(VERSION_FOLDER, str(tmp_path), verbose=False),
        config_factory("detection_cvpr_2019"),
    )
    evaluation = DetectionEval(
        nusc, config, str(tmp_path / "results.json"), "mine", str(tmp_path / "out"), False
    )
    theirs = evaluation.evaluate()[0]
    terms = dict(zip(ERRORS, ("trans_err", "scale_err", "orient_err", "vel_err", "attr_err")))
    expected = {"mAP": theirs.mean_ap, "NDS": theirs.nd_score} | {
        f"m{k}": theirs.tp_errors[v] for k, v in terms.items()
    }
    scores = score(truths, found)
    assert 0.05 < theirs.mean_ap < 0.9 and "trailer" not in scores.present
    assert scores.summary() == pytest.approx(expected, abs=1e-6)


def cars(*places, scores=1.0, yaw=0.0, velocity=np.nan, label="car"):
    rows = [[x, y, 0.8, 4, 2, 1.6, yaw, velocity, 0] for x, y in places]
    return Boxes.of(rows, [label] * len(rows), scores)


def measure(frame, found, vehicles=None, **options):
    from vit_backbone.evaluation.bev import BEVMetric

    metric = BEVMetric(**options)
    metric.dataset_meta = {"classes": ("car", "pedestrian")}
    metric.process({"frame": [frame]}, [{"boxes": found, "vehicles": vehicles, "grid": BEVGrid(32, 1)}])
    return metric.compute_metrics(metric.results)


@pytest.fixture
def front(scenes):
    """One forward camera far from the world's origin, and one car ahead."""
    frame = load_frame(scenes).select(["CAM_FRONT"])
    return replace(frame, annotations=cars((12, 0)), world_from_ego=yaw_pose(900, -400, 2))


def test_detections_on_ignored_things_neither_gain_nor_cost(front):
    found = cars((12, 0), (25, 8), scores=[0.5, 0.9])
    x, y = front.rig.project([[25, 8, 0.8]])[0][0, 0].tolist()
    punished = measure(front, found)["AP_car"]
    assert punished < 0.3
    for ignored in (
        dict(ignored_boxes=cars((26, 8), label="ignored")),
        dict(ignored_regions=([[x - 20, y - 15, x + 20, y + 15]],)),
    ):
        assert measure(replace(front, **ignored), found)["AP_car"] == pytest.approx(1)
        assert measure(replace(front, **ignored), found[1:])["AP_car"] == 0
    speck = replace(front, ignored_regions=([[x - 1, y - 1, x + 1, y + 1]],))
    assert measure(speck, found)["AP_car"] == punished


def test_boxes_that_no_camera_sees_are_not_missed(front, scenes):
    from vit_backbone.models.bev.vehicle_head import vehicle_mask

    frame = replace(front, annotations=cars((12, 0), (-12, 0)))
    for found in (cars((12, 0)), cars((12, 0), (-12, 0))):
        scores = measure(frame, found, vehicle_mask(found, BEVGrid(32, 1)))
        assert (scores["AP_car"], scores["vehicle_IoU"]) == pytest.approx((1, 1))
    assert measure(frame, cars((12, 0), (-25, 0)))["AP_car"] < 0.3
    # nuScenes' own scores count a box in the blind spot of six cameras.
    beside = Boxes.of([[0.5, 1.2, 0.1, 0.2, 0.2, 0.2, 0, 0, 0]], ["car"])
    all_round = replace(load_frame(scenes), annotations=beside)
    assert not all_round.rig.project(beside.values[:, :3])[1].any() and len(Truth.of(all_round).boxes) == 1


def test_one_range_for_all_classes_and_each_class_errors(front):
    frame = replace(front, annotations=cars((12, 0), (45, 0), velocity=3))
    found = cars((12, 0), yaw=0.25, velocity=5)
    scores = measure(frame, found, max_range=40)
    assert measure(frame, found)["AP_car"] < 0.5
    assert [scores[f"{key}_car"] for key in ("AP", "AOE", "AVE")] == pytest.approx([1, 0.25, 2])
    assert "AVE_car" not in measure(front, found)
