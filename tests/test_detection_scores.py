"""What `--data` scores and trains on: the user's own ids and areas, and regions that are ignored."""

import json

import numpy as np
import pytest
import torch
from helpers import write_coco
from mmengine.registry import DATASETS, METRICS
from PIL import Image

from vit_backbone import InputError
from vit_backbone.engine.configs import load_config
from vit_backbone.engine.folder_dataset import use_folder

RETINANET = "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"


def set_up(root, **options):
    cfg = load_config(RETINANET)
    use_folder(cfg, str(root))
    dataset = DATASETS.build({**cfg.val_dataloader.dataset, "pipeline": []})
    metric = METRICS.build({**cfg.val_evaluator, **options})
    metric.dataset_meta = dataset.metainfo
    return metric, dataset, cfg.val_dataloader.dataset.pipeline[-1].meta_keys


def evaluate(metric, dataset, keys, found):
    """`found` gives an image's predictions as rows of left, top, right, bottom, score and label."""
    for image in map(dataset.get_data_info, range(len(dataset))):
        rows = torch.tensor(found(image), dtype=torch.float32)
        sample = image | {"ori_shape": (image["height"], image["width"])}
        sample = {key: sample[key] for key in keys if key in sample}
        predicted = {"bboxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5].long()}
        predicted["masks"] = torch.zeros(len(rows), image["height"], image["width"], dtype=torch.bool)
        for mask, (left, top, right, bottom) in zip(predicted["masks"], rows[:, :4].long()):
            mask[top:bottom, left:right] = True
        metric.process({}, [sample | {"pred_instances": predicted}])
    return metric.evaluate(len(dataset))


def score(root, found, **options):
    return evaluate(*set_up(root, **options), found)


def test_each_validation_of_a_run_is_scored_by_itself(tmp_path):
    run = set_up(write_coco(tmp_path / "set", images=4))

    def shifted_by(pixels):
        return lambda image: [[*np.add(i["bbox"], pixels), 1, i["bbox_label"]] for i in image["instances"]]

    assert [evaluate(*run, shifted_by(pixels))["coco/bbox_mAP"] for pixels in (0, 500, 0)] == [1, 0, 1]


def test_scores_equal_pycocotools_on_the_users_file(tmp_path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    path = write_coco(tmp_path / "set", images=6) / "annotations/instances_val2017.json"
    content = json.loads(path.read_text())
    for image, item in zip(content["images"], content["annotations"]):
        image["id"] = item["image_id"] = 900 - 7 * image["id"]
    first, second, third, *_ = content["annotations"]
    first["area"] = second["area"] = 700  # small, although the box is medium
    third["bbox"][2] = 150  # past the edge
    content["annotations"].append(first | {"id": 50, "bbox": [3, 3, 0, 9]})
    path.write_text(json.dumps(content))
    rng = np.random.default_rng(0)

    def found(image):
        item = image["instances"][0]
        noise = 6 * item["bbox_label"] + 2
        return [[*(item["bbox"] + rng.uniform(-noise, noise, 4)), rng.uniform(), item["bbox_label"]]]

    ours = score(tmp_path / "set", found, outfile_prefix=str(tmp_path / "out"))
    truth = COCO(path)
    theirs = COCOeval(truth, truth.loadRes(str(tmp_path / "out.bbox.json")), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    keys = ("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l")
    assert [ours[f"coco/bbox_{key}"] for key in keys] == pytest.approx(theirs.stats[:6], abs=6e-4)
    green, red = theirs.eval["precision"][..., 0, -1].mean((0, 1))  # in the order of their ids, 3 and 7
    assert (ours["coco/green_precision"], ours["coco/red_precision"]) == pytest.approx((green, red), abs=6e-4)
    assert abs(green - red) > 0.02 and theirs.stats[3] > 0


def test_mask_scores_equal_pycocotools_with_a_crowd(tmp_path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    path = write_coco(tmp_path / "set", images=6) / "annotations/instances_val2017.json"
    content = json.loads(path.read_text())
    content["annotations"][0]["area"] = 700
    crowd = {"size": [96, 128], "counts": [0, 96 * 128]}
    content["annotations"][2] |= {"iscrowd": 1, "segmentation": crowd}
    path.write_text(json.dumps(content))

    def found(image):
        item = image["instances"][0]
        return [[*np.add(item["bbox"], 2 * image["img_id"]), 1 - image["img_id"] / 9, item["bbox_label"]]]

    ours = score(tmp_path / "set", found, metric="segm", outfile_prefix=str(tmp_path / "out"))
    truth, masks = COCO(path), json.loads((tmp_path / "out.segm.json").read_text())
    theirs = COCOeval(truth, truth.loadRes([{k: v for k, v in m.items() if k != "bbox"} for m in masks]))
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    keys = ("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m")
    assert [ours[f"coco/segm_{key}"] for key in keys] == pytest.approx(theirs.stats[:5], abs=6e-4)
    assert 0.1 < theirs.stats[0] < 0.9


def test_a_yolo_polygon_trains_as_a_mask(tmp_path):
    for stem in "ab":
        Image.new("RGB", (80, 40)).save(tmp_path / f"{stem}.png")
        (tmp_path / f"{stem}.txt").write_text("0 0 0 0.5 0 0 1")
    _, sample = training_sample(tmp_path, "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py")
    (mask,) = sample["data_samples"].gt_instances.masks.masks
    assert mask.sum() == pytest.approx(40 * 40 / 2, rel=0.05) and mask[30, 3] and not mask[30, 30]


@pytest.fixture
def kitti(tmp_path):
    line = "{} 0.00 0 -1.57 {} 2.85 2.63 12.34 0.47 1.49 69.44 -1.56\n"
    boxes = {"Car": "2 2 22 22", "Person_sitting": "2 30 22 50", "DontCare": "64 0 128 64"}
    for folder in ("image_2", "label_2", "calib"):
        (tmp_path / "training" / folder).mkdir(parents=True)
    for index in range(5):
        Image.new("RGB", (128, 64), "white").save(tmp_path / f"training/image_2/{index:06}.png")
        (tmp_path / f"training/label_2/{index:06}.txt").write_text(
            "".join(line.format(*b) for b in boxes.items())
        )
        (tmp_path / f"training/calib/{index:06}.txt").write_text("P0:" + " 1.0" * 12)
    return tmp_path


def test_a_detection_in_a_dontcare_region_costs_nothing_in_any_class(kitti):
    right = [[2, 2, 22, 22, 0.5, 0], [2, 30, 22, 50, 0.5, 1]]
    inside, outside = ([[x, 5, x + 20, 25, 0.9, label] for label in (0, 1)] for x in (70, 30))
    assert score(kitti, lambda image: right + inside)["coco/bbox_mAP"] == 1
    assert score(kitti, lambda image: right + outside)["coco/bbox_mAP"] == 0.5


def training_sample(root, config):
    from mmengine.registry import init_default_scope

    init_default_scope("mmdet")
    cfg = load_config(config)
    use_folder(cfg, str(root))
    steps = [s for s in cfg.train_dataloader.dataset.pipeline if s.type.startswith(("Load", "Pack"))]
    return cfg, DATASETS.build({**cfg.train_dataloader.dataset, "pipeline": steps})[0]


def test_an_anchor_in_a_dontcare_region_is_not_background(kitti):
    from mmdet.registry import TASK_UTILS
    from mmengine.structures import InstanceData

    cfg, sample = training_sample(kitti, RETINANET)
    anchors = torch.tensor([[2.0, 2, 22, 22], [2, 30, 22, 50], [30, 5, 50, 25], [70, 5, 90, 25]])
    truth = sample["data_samples"]
    for instances in (truth.gt_instances, truth.ignored_instances):
        instances.bboxes = instances.bboxes.tensor
    assigner = TASK_UTILS.build(cfg.model.train_cfg.assigner)
    assigned = assigner.assign(InstanceData(priors=anchors), truth.gt_instances, truth.ignored_instances)
    assert assigned.gt_inds.tolist() == [1, 2, 0, -1]
    assert cfg.model.bbox_head.num_classes == 2 and sample["inputs"].min() == 255


@pytest.fixture
def crowded(tmp_path):
    """250 objects in each image."""
    lines = [f"0 {(x + 0.5) / 25} {(y + 0.5) / 10} 0.03 0.03" for x in range(25) for y in range(10)]
    for stem in "ab":
        Image.new("RGB", (500, 400)).save(tmp_path / f"{stem}.png")
        (tmp_path / f"{stem}.txt").write_text("\n".join(lines))
    return tmp_path


def test_perfect_boxes_score_1_however_many_there_are(crowded):
    def found(image):
        return [[*item["bbox"], 0.9, 0] for item in image["instances"]]

    scores = score(crowded, found)
    assert [scores[f"coco/{key}"] for key in ("bbox_mAP", "bbox_mAP_50", "0_precision")] == [1, 1, 1]
    assert score(crowded, found, proposal_nums=(1, 10, 100))["coco/bbox_mAP"] == pytest.approx(0.4, abs=0.01)


def test_a_detector_may_give_as_many_boxes_as_an_image_has(crowded):
    use_folder(cfg := load_config("bccd/faster-rcnn_r50.py"), str(crowded))
    assert cfg.model.test_cfg.rcnn.max_per_img == 500
    detr = "mmdet::detr/detr_r50_8xb2-150e_coco.py"
    with pytest.raises(InputError, match="model.num_queries"):
        use_folder(load_config(detr), str(crowded))
    use_folder(cfg := load_config(detr, ["model.num_queries=300"]), str(crowded))
    assert cfg.model.test_cfg.max_per_img == 300
    (crowded / "data.yaml").write_text("allow: [box-limit]")
    use_folder(cfg := load_config(detr), str(crowded))
    assert cfg.model.test_cfg.max_per_img == 100


def test_labels_follow_the_trained_order_by_name(kitti):
    trained = ["Van", "Person_sitting", "Car"]
    use_folder(cfg := load_config(RETINANET), str(kitti), trained)
    instances = DATASETS.build({**cfg.test_dataloader.dataset, "pipeline": []}).get_data_info(0)["instances"]
    assert [item["bbox_label"] for item in instances if not item["ignore_flag"]] == [2, 1]
    assert cfg.model.bbox_head.num_classes == 3
