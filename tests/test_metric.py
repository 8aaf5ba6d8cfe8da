import json
import shutil

import numpy as np
import pytest

from vit_backbone import open_frames
from vit_backbone.data.metric import ERRORS, Truth, score
from vit_backbone.data.nuscenes import CLASSES, DETECTION_NAMES, RACK
from vit_backbone.data.results import to_results, with_attributes
from vit_backbone.data.scenes.write import VERSION_FOLDER
from vit_backbone.geometry.boxes import Boxes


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
        truths[record.token] = Truth(truth, record.world_from_ego[:2, 3])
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
