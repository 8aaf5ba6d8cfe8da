import json

import numpy as np
import pytest
from helpers import write_coco
from PIL import Image

from vit_backbone import InputError
from vit_backbone.datasets.detection import read_split
from vit_backbone.datasets.images import read_image


def test_bccd(data):
    splits = [read_split(data / "bccd", name) for name in ("train", "val", "test")]
    assert [len(split.records) for split in splits] == [205, 87, 72]
    assert splits[0].classes == ["Platelets", "RBC", "WBC"]
    assert sum(split.counts["degenerate boxes dropped"] for split in splits) == 2
    assert sum(split.counts["boxes"] for split in splits) == 4886


def voc(root, name, boxes, size="<width>40</width><height>30</height>", mode="RGB"):
    for folder in ("Annotations", "JPEGImages"):
        (root / folder).mkdir(exist_ok=True)
    Image.new(mode, (40, 30)).save(root / "JPEGImages" / f"{name}.JPG", "JPEG")
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = "".join(
        f"<object><name> 细胞 </name><bndbox>{edges.format(*box)}</bndbox></object>" for box in boxes
    )
    text = f"<annotation>\r\n<size>{size}</size>{objects}</annotation>"
    (root / "Annotations" / f"{name}.xml").write_text(text, encoding="utf-8-sig")


def test_voc_as_people_save_it(tmp_path):
    voc(tmp_path, "a b", [(1, "2.5", "1e1", 99), (5, 5, 5, 9)], mode="L")
    voc(tmp_path, "empty", [], size="<width>0</width><height>0</height>")
    (tmp_path / "ImageSets/Main").mkdir(parents=True)
    (tmp_path / "ImageSets/Main/val.txt").write_bytes(b"\xef\xbb\xbfa b\r\nempty.JPG\r\n\r\n")
    split = read_split(tmp_path, "val")
    assert split.classes == ["细胞"] and split.records[0].annotations[0].box == (0, 1.5, 9, 30)
    assert split.summary().endswith(
        "2 images, 1 boxes, 1 degenerate boxes dropped, 1 greyscale images, 1 images with no boxes"
    )


def test_voc_tags_in_capitals_lose_no_box(tmp_path):
    for name in "ab":
        voc(tmp_path, name, [(1, 1, 9, 9)])
        path = tmp_path / f"Annotations/{name}.xml"
        path.write_bytes(path.read_bytes().replace(b"object>", b"Object>").replace(b"xmin>", b"XMin>"))
    assert read_split(tmp_path, "train").records[0].annotations[0].box == (0, 0, 8, 8)


def test_without_lists_a_fifth_is_held_out(tmp_path):
    for index in range(10):
        voc(tmp_path, index, [(1, 1, 9, 9)])
    train, val = ({record.path for record in read_split(tmp_path, name).records} for name in ("train", "val"))
    assert (len(train), len(val), len(train | val)) == (8, 2, 10)


@pytest.mark.parametrize(
    "boxes, size, message",
    [
        ([(1, 1, "nan", 9)], "", "a.xml.*finite"),
        ([(1, "", 9, 9)], "", "a.xml.*ymin"),
        ([], "<width>30</width><height>40</height>", "resized or rotated"),
    ],
)
def test_bad_voc(tmp_path, boxes, size, message):
    voc(tmp_path, "a", boxes, size)
    with pytest.raises(InputError, match=message):
        read_split(tmp_path, "val")


def test_coco_classes_go_by_name_across_files(tmp_path):
    path = write_coco(tmp_path) / "annotations/instances_val2017.json"
    content = json.loads(path.read_text())
    content["categories"].reverse()
    path.write_text(json.dumps(content))
    split = read_split(tmp_path, "val")
    assert [split.classes[r.annotations[0].label] for r in split.records] == ["red", "green"] * 2
    assert split.classes == read_split(tmp_path, "train").classes
    left, top, right, bottom = split.records[0].annotations[0].box
    assert read_image(split.records[0].path)[int(top) : int(bottom), int(left) : int(right), 0].min() == 255
    del content["annotations"][0]["bbox"], content["annotations"][0]["segmentation"]
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match="instances_val2017.json.*'bbox'"):
        read_split(tmp_path, "val")


def test_greyscale_and_empty_images_train(cli, tmp_path, tiny_weights):
    root = tmp_path / "voc"
    root.mkdir()
    for index in range(5):
        voc(root, index, [] if index % 2 else [(2, 2, 30, 20)], mode="L")
    cli("swap", "bccd/faster-rcnn_r50.py", "-o", "vit.py", "--weights", tiny_weights)
    options = [
        "train_cfg.max_iters=4",
        "param_scheduler.1.begin=1",
        "model.train_cfg.rcnn.sampler.num=8",
        "train_dataloader.dataset.pipeline.2.scale=(64,48)",
    ]
    assert cli("train", "vit.py", "--data", root, "--cfg-options", *options)["iterations"] == 4
    assert "4 greyscale images" in next(tmp_path.glob("work_dirs/vit/*/*.log")).read_text()


@pytest.mark.parametrize("mode", ["L", "RGBA", "CMYK", "I;16", "P"])
def test_image_modes(tmp_path, mode):
    grey = np.full((4, 6), 102, np.uint8)
    image = (
        Image.fromarray(grey.astype(np.uint16) * 257)
        if mode == "I;16"
        else Image.fromarray(grey).convert(mode)
    )
    image.save(tmp_path / "a.tiff")
    assert np.array_equal(read_image(tmp_path / "a.tiff"), np.dstack([grey] * 3))


def test_a_val_list_alone_is_honoured(tmp_path):
    for index in range(5):
        voc(tmp_path, index, [(1, 1, 9, 9)])
    (tmp_path / "Annotations/4.xml").unlink()
    (tmp_path / "ImageSets/Main").mkdir(parents=True)
    (tmp_path / "ImageSets/Main/val.txt").write_text("0\n2\n")
    train, val = read_split(tmp_path, "train"), read_split(tmp_path, "val")
    assert [[r.path.stem for r in split.records] for split in (train, val)] == [["1", "3"], ["0", "2"]]


def test_a_folder_keeps_the_configs_wrappers_and_meta_keys(tmp_path):
    from vit_backbone.engine.configs import load_config
    from vit_backbone.engine.folder_dataset import use_folder

    cfg = load_config("mmdet::centernet/centernet_r18_8xb16-crop512-140e_coco.py")
    use_folder(cfg, str(write_coco(tmp_path)))
    assert cfg.train_dataloader.dataset.times == 5 and cfg.model.bbox_head.num_classes == 2
    assert cfg.train_dataloader.dataset.dataset.type == "DetectionFolder"
    assert {"border", "instances"} <= set(cfg.val_dataloader.dataset.pipeline[-1].meta_keys)
