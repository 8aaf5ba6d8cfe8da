import json
from pathlib import Path

from helpers import write_coco
from PIL import Image

from vit_backbone.engine.compare import runs as comparison
from vit_backbone.engine.compare.disagreements import outcome
from vit_backbone.engine.compare.table import as_markdown, score_rows
from vit_backbone.viz.curves import draw_curves

SMALL = [
    *("model.backbone.depth=18", "model.backbone.base_channels=4", "model.backbone.stem_channels=4"),
    *(
        "model.backbone.init_cfg=None",
        "model.neck.in_channels=[4,8,16,32]",
        "model.test_cfg.rpn.max_per_img=8",
    ),
    *("model.train_cfg.rcnn.sampler.num=8", "model.roi_head.bbox_head.fc_out_channels=8"),
    *(
        "train_cfg.max_iters=2",
        "train_cfg.val_interval=2",
        "param_scheduler=None",
        "default_hooks.logger.interval=1",
    ),
    *(
        f"{name}_dataloader.dataset.pipeline.{at}.scale=(64,48)"
        for name, at in (("train", 2), ("val", 1), ("test", 1))
    ),
]


def test_compare_resumes_and_refuses_other_settings(cli, tmp_path, tiny_weights, monkeypatch):
    data = write_coco(tmp_path / "coco", 2)
    command = [
        "compare",
        "bccd/faster-rcnn_r50.py",
        "--data",
        data,
        "--weights",
        tiny_weights,
        "--work-dir",
        "out",
    ]
    first = cli(*command, "--cfg-options", *SMALL)
    assert first["rows"]["mAP, large (0 objects)"] == {"original": [None], "vit": [None]}
    assert first["rows"]["parameters, M"]["vit"] > first["rows"]["parameters, M"]["original"]
    assert "AP, red (1 objects)" in Path("out/comparison.md").read_text()
    assert Image.open("out/disagreements.jpg").width > 3 * 520 and Image.open("out/curves.png").width == 1000
    for run in ("original_seed0", "vit_seed0"):
        curves = comparison.learning_curves(Path("out", run))
        assert list(curves["loss"]) == [1, 2]

    Path("out/vit_seed0/scores.json").unlink()  # as if it had been killed after its last checkpoint
    trained, original = [], comparison.train_and_score
    monkeypatch.setattr(
        comparison, "train_and_score", lambda *run: trained.append(run[2].name) or original(*run)
    )
    before = Path("out/vit_seed0/iter_2.pth").stat().st_mtime_ns
    assert cli(*command, "--cfg-options", *SMALL)["rows"]["mAP"] == first["rows"]["mAP"]
    assert trained == ["vit_seed0"] and Path("out/vit_seed0/iter_2.pth").stat().st_mtime_ns == before

    assert "KeepHeads" not in Path("out/vit.py").read_text()
    cli(*command, "--work-dir", "tuned", "--cfg-options", *SMALL, "load_from=out/original_seed0/iter_2.pth")
    logs = "".join(path.read_text() for path in Path("tuned/vit_seed0").glob("*/*.log"))
    assert f"KeepHeads loaded from {Path('out/original_seed0/iter_2.pth').absolute()}: neck" in logs

    assert "max_iters was 2 and is 3" in cli(
        *command, "--cfg-options", *SMALL, "train_cfg.max_iters=3", fails=True
    )
    labels = json.loads((path := data / "annotations/instances_train2017.json").read_text())
    labels["annotations"][0]["bbox"][0] += 1
    path.write_text(json.dumps(labels))
    assert "images or labels of" in cli(*command, "--cfg-options", *SMALL, fails=True)
    assert "did not write" in cli(*command, "--work-dir", data, fails=True)
    assert "2D detectors" in cli("compare", "bev/scenes_bevformer_r50.py", "--data", data, fails=True)


def test_the_control_standardises_only_the_originals_maps(cli, tmp_path, tiny_weights):
    data = write_coco(tmp_path / "coco", 2)
    command = ["compare", "compare/faster-rcnn_r50.py", "--data", data, "--weights", tiny_weights]
    small = [option for option in SMALL if not option.startswith(("val_", "model."))]
    command += ["--work-dir", "out", "--cfg-options", *small]
    assert "original's maps are standardised" in cli(*command, "--standardize")["table"]
    assert "only one of the two has --standardize" in cli(*command, fails=True)
    for run, is_wrapped in (("original_seed0", True), ("vit_seed0", False)):
        assert ("StandardizedBackbone" in next(Path("out", run).glob("*.py")).read_text()) == is_wrapped


def test_the_table_gives_means_ranges_and_names_as_text():
    truth = {
        "categories": [{"id": 4, "name": "a|<b>"}, {"id": 5, "name": "absent"}],
        "annotations": [
            {"category_id": 4, "area": 50, "iscrowd": 0},
            {"category_id": 5, "area": 1e5, "iscrowd": 1},
        ],
    }
    scores = {"original": [{"bbox_mAP": 0.2}, {}], "vit": [{"bbox_mAP": 0.3, "a|<b>_precision": 0.5}] * 2}
    lines = [" ".join(line.split()) for line in as_markdown(score_rows(scores, truth), "", []).splitlines()]
    assert "| mAP | 10.0 (0.0 to 20.0) | 30.0 (30.0 to 30.0) | +20.0 |" in lines
    assert r"| AP, a\|\<b\> (1 objects) | 0.0 (0.0 to 0.0) | 50.0 (50.0 to 50.0) | +50.0 |" in lines
    assert "| AP, absent (0 objects) | none | none | |" in lines


def test_an_object_is_found_once_and_ignored_regions_count_neither_way():
    objects = [
        dict(category_id=1, bbox=[0, 0, 10, 10], iscrowd=0),
        dict(category_id=1, bbox=[50, 0, 99, 99], iscrowd=1),
    ]
    places = [(1, [1, 0, 10, 10]), (1, [0, 1, 10, 10]), (2, [0, 0, 10, 10]), (1, [60, 9, 5, 5])]
    assert outcome(objects, [dict(category_id=c, bbox=box, score=0.9) for c, box in places]) == ({0}, 2)


def test_runs_that_never_validated_get_no_empty_plot():
    def width(val_mAP):
        return draw_curves({"vit": [{"loss": {1: 2.0, 2: 1.0}, "val_mAP": val_mAP}]}).shape[1]

    assert width({2: 0.5}) == 2 * width({})
