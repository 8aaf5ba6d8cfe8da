"""The 2D readers on generated input. VIT_BACKBONE_FUZZ_EXAMPLES makes a longer fuzzing run of these."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_detection_layouts import ALL, KITTI, LAYOUTS, VAL, coco_file, each, lists, voc, write

from vit_backbone import InputError
from vit_backbone.datasets.detection.checks import check_learnable, find_warnings, shared_images
from vit_backbone.datasets.detection.dataset import open_dataset

many = settings(max_examples=int(os.environ.get("VIT_BACKBONE_FUZZ_EXAMPLES", 25)))
spans = [st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True).map(sorted) for side in (32, 24)]
boxes = st.tuples(*spans).map(lambda xy: (xy[0][0], xy[1][0], xy[0][1], xy[1][1]))
CLASSES = ["cat", "no", "细胞", "traffic light"]
objects = st.lists(st.tuples(st.sampled_from(CLASSES), boxes), min_size=1, max_size=3)


def as_coco(images):
    rows = [
        {"image_id": index, "category_id": 9 - CLASSES.index(name), "bbox": [x, y, right - x, bottom - y]}
        for index, own in enumerate(images.values())
        for name, (x, y, right, bottom) in own
    ]
    categories = [{"id": 9 - index, "name": name} for index, name in enumerate(CLASSES)]
    content = json.loads(coco_file(list(images))) | {"annotations": rows, "categories": categories}
    return {"labels.json": json.dumps(content, ensure_ascii=False, indent=1)}


def as_voc(images):
    def text(own):
        return "".join(voc(name, np.add(box, 1)) for name, box in own).replace(
            "</annotation><annotation>", "\n"
        )

    return {f"labels/{stem}.xml": text(own) for stem, own in images.items()}


def as_yolo(images):
    def line(name, box):
        x, y, right, bottom = np.divide(box, (32, 24, 32, 24))
        return f"{CLASSES.index(name)} {(x + right) / 2} {(y + bottom) / 2} {right - x} {bottom - y}"

    files = {f"labels/{stem}.txt": "\n".join(line(*item) for item in own) for stem, own in images.items()}
    return files | {"data.yaml": "names:\n" + "".join(f"- {name}\n" for name in CLASSES)}


def as_kitti(images):
    def line(name, box):
        return KITTI.replace("cat", name).replace("8 6 24 18", " ".join(map(str, box)))

    return {f"labels/{stem}.txt": "".join(line(*item) for item in own) for stem, own in images.items()}


@pytest.mark.parametrize("save", [as_coco, as_voc, as_yolo, as_kitti])
@many
@given(
    images=st.dictionaries(st.sampled_from(["1", "01", "a b", "a.b", "猫", "val"]), objects, min_size=2),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_every_box_comes_back_in_exactly_one_split(save, images, encoding, newline):
    # A folder in which most boxes lie in the corner pixel is refused.
    images = {stem: own + [("cat", (8, 6, 24, 18))] * len(own) for stem, own in images.items()}
    files = {name: text.replace("\n", newline).encode(encoding) for name, text in save(images).items()}
    with tempfile.TemporaryDirectory() as folder:
        dataset = open_dataset(write(Path(folder), files | each("images/{}.png", images)))
        records = dataset.split("train").records + dataset.split("val").records
    assert sorted(record.path.stem for record in records) == sorted(images)
    for record in records:
        names, wanted = zip(*images[record.path.stem])
        assert tuple(dataset.classes[item.label] for item in record.annotations) == names
        np.testing.assert_allclose([item.box for item in record.annotations], wanted, atol=1e-9)


def read_or_refuse(files):
    with tempfile.TemporaryDirectory() as folder:
        try:
            dataset = open_dataset(write(Path(folder), files))
            splits = {name: dataset.split(name) for name in dataset.groups}
            check_learnable(splits["train"])
        except InputError as error:
            assert folder in str(error)
            return
        find_warnings(dataset, splits, shared_images(splits))
    for record in (record for split in splits.values() for record in split.records):
        for item in record.annotations:
            assert (
                0 <= item.box[0] < item.box[2] <= record.width
                and 0 <= item.box[1] < item.box[3] <= record.height
            )
            assert -1 <= item.label < len(dataset.classes)


KITTI_FOLDER = (
    each("image_2/{}.png", ALL) | each("label_2/{}.txt", ALL, KITTI) | lists("train.txt", "val.txt")
)
NUMBERED = {name: text for name, text in LAYOUTS["YOLO polygons"].items() if name != "data.yaml"}
FOLDERS = [KITTI_FOLDER, NUMBERED, *LAYOUTS.values()]
PIECES = [
    b"nan",
    b"-1",
    b"1e999",
    b"9" * 5000,
    b"\0",
    b"\xff",
    b"\n",
    b" ",
    b"[",
    b"{",
    b"<",
    b"&",
    b"../",
    b": ",
]


@many
@given(st.data())
def test_a_damaged_file_gives_a_result_or_an_input_error(data):
    files = data.draw(st.sampled_from(FOLDERS))
    name = data.draw(st.sampled_from(sorted(files)))
    with tempfile.TemporaryDirectory() as folder:
        raw = (write(Path(folder), {name: files[name]}) / name).read_bytes()
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, min(len(raw), 400)))
        piece = data.draw(st.sampled_from(PIECES) | st.binary(max_size=4))
        raw = raw[:start] + piece + raw[start + data.draw(st.sampled_from([0, 1, 3, 10**6])) :]
    read_or_refuse(files | {name: raw})


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=4)
    | st.sampled_from([10**400, "²"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=5,
)
FIELDS = "id file_name width height image_id category_id bbox area iscrowd segmentation attributes name"


@many
@given(
    st.sampled_from(["images", "annotations", "categories"]),
    st.sampled_from(["the section", "the entry", *FIELDS.split()]),
    values,
)
def test_any_value_in_a_coco_field_gives_a_result_or_an_input_error(section, field, value):
    content = json.loads(coco_file(VAL))
    if field == "the section":
        content[section] = value
    else:
        content[section][0] = value if field == "the entry" else content[section][0] | {field: value}
    read_or_refuse(each("{}.jpg", VAL) | {"labels.json": json.dumps(content)})
