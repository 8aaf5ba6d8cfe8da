"""The 2D readers on generated input. VIT_BACKBONE_FUZZ_EXAMPLES makes a longer fuzzing run of these."""

import itertools
import json
import os
import random
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_detection_layouts import ALL, KITTI, LAYOUTS, VAL, coco_file, each, lists, voc, write

from vit_backbone import InputError
from vit_backbone.datasets.detection.checks import check_learnable, find_warnings
from vit_backbone.datasets.detection.dataset import open_dataset

many = settings(max_examples=int(os.environ.get("VIT_BACKBONE_FUZZ_EXAMPLES", 25)))
spans = [st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True).map(sorted) for side in (32, 24)]
boxes = st.tuples(*spans).map(lambda xy: (xy[0][0], xy[1][0], xy[0][1], xy[1][1]))
CLASSES = ["cat", "no", "细胞", "traffic light"]
objects = st.lists(st.tuples(st.sampled_from(CLASSES), boxes), min_size=1, max_size=3, unique=True)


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
    files = {name: text.replace("\n", newline).encode(encoding) for name, text in save(images).items()}
    with tempfile.TemporaryDirectory() as folder:
        dataset = open_dataset(write(Path(folder), files | each("images/{}.png", images)))
        records = dataset.split("train").records + dataset.split("val").records
    assert sorted(record.path.stem for record in records) == sorted(images)
    for record in records:
        names, wanted = zip(*images[record.path.stem])
        assert tuple(dataset.classes[item.label] for item in record.annotations) == names
        np.testing.assert_allclose([item.box for item in record.annotations], wanted, atol=1e-9)


PLAIN = ["day", "night", "harbour", "clip 01", "clip 02", "2024-05-01", "Straße", "cam_2", "road.north"]
TRICKY = ["train_station", "test_track", "dev kit", "freight-train", "eval_room", "data", "Day", "clip_01"]
# Where a format keeps an image and its labels. SPLIT and PLACE are folders that may be absent.
ARRANGEMENTS = [
    (as_yolo, "images/SPLIT/PLACE", "labels/SPLIT/PLACE"),
    (as_yolo, "PLACE/SPLIT/images", "PLACE/SPLIT/labels"),
    (as_yolo, "SPLIT/PLACE", "SPLIT/PLACE"),
    (as_voc, "JPEGImages/SPLIT/PLACE", "Annotations/SPLIT/PLACE"),
    (as_voc, "SPLIT/PLACE/photos", "SPLIT/PLACE/boxes"),
    (as_kitti, "SPLIT/PLACE/image_2", "SPLIT/PLACE/label_2"),
    (as_coco, "SPLIT/PLACE", "SPLIT/PLACE"),
    (as_coco, "SPLIT/PLACE/images", "SPLIT/PLACE/annotations"),
]


def random_dataset(rng, save, image_folder, label_folder, places):
    """The files, and each image's split and box. Frames are numbered alike in every folder."""
    stated_by = rng.choice(["nothing", "folders", "lists", "data.yaml"])
    names = {"folders": [rng.choice(["train", "Training"]), rng.choice(["valid", "val2017"])]}
    names["data.yaml"] = ["fit", "check"]
    files, truth, folders = {}, {}, {"train": [], "val": []}
    for place, (index, split) in itertools.product(places, enumerate(folders)):
        own = names[stated_by][index] if stated_by in names else "."
        at, beside = (
            Path(f.replace("SPLIT", own).replace("PLACE", place)) for f in (image_folder, label_folder)
        )
        frames = range(2) if stated_by in names else range(2 * index, 2 * index + 2)
        images = {
            f"{n:03}": [(rng.choice(CLASSES), (n, rng.randrange(9), 20, rng.randrange(12, 24)))]
            for n in frames
        }
        for name, text in save(images).items():
            files[
                "data.yaml"
                if name == "data.yaml"
                else f"{beside}/{f'{index}' * (save is as_coco)}{Path(name).name}"
            ] = text
        truth |= {
            f"{at}/{stem}.png": (None if stated_by == "nothing" else split, box)
            for stem, box in images.items()
        }
        folders[split].append(str(at))
    for split in folders if stated_by == "lists" else ():
        start = rng.choice(["", "./", "C:/Users/me/set/"])
        files[f"{split}.txt"] = "\n".join(start + path for path in truth if truth[path][0] == split)
    for split in folders if stated_by == "data.yaml" else ():
        files["data.yaml"] = (
            files.get("data.yaml", "") + f"{split}: {json.dumps(folders[split], ensure_ascii=False)}\n"
        )
    return files | dict.fromkeys(truth), truth


@pytest.mark.parametrize("arrangement", ARRANGEMENTS, ids=lambda row: f"{row[0].__name__} {row[2]}")
def test_any_ordinary_names_give_the_same_boxes_or_an_error(arrangement, tmp_path):
    for seed in range(many.max_examples):
        rng, is_plain = random.Random(f"{seed} {arrangement[1:]}"), seed % 2 == 0
        places = rng.sample(PLAIN if is_plain else PLAIN + 2 * TRICKY, rng.randint(1, 3))
        files, truth = random_dataset(rng, *arrangement, list(dict.fromkeys(places)))
        if not is_plain and rng.random() < 0.5:  # its labels must go to no other image
            del files[lost := rng.choice(sorted(truth))], truth[lost]
        root = write(tmp_path / f"set{seed}", files)
        try:
            dataset = open_dataset(root)
            found = [(name, record) for name in ("train", "val") for record in dataset.split(name).records]
        except InputError as error:
            assert not is_plain and str(root) in str(error), (seed, error)
            continue
        assert sorted(record.path for _, record in found) == sorted(root / name for name in truth), seed
        for name, record in found:
            split, [(label, box)] = truth[record.path.relative_to(root).as_posix()]
            assert [(dataset.classes[i.label], i.box) for i in record.annotations] == [
                (label, pytest.approx(box))
            ]
            assert name == split or (split is None and 0 < 2 * len(dataset.split("val").records) < len(truth))


def read_or_refuse(files):
    with tempfile.TemporaryDirectory() as folder:
        try:
            dataset = open_dataset(write(Path(folder), files))
            splits = {name: dataset.split(name) for name in dataset.groups}
            check_learnable(dataset.split("train"))
        except InputError as error:
            assert folder in str(error)
            return
        list(find_warnings(dataset, splits))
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
