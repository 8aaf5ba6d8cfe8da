"""Detection folders as tools and people write them: each gives the right boxes, a warning, or an error."""

import json
import re
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from vit_backbone import InputError
from vit_backbone.datasets.detection import coco, read_split
from vit_backbone.datasets.images import read_image
from vit_backbone.viz.canvas import colour_of

BOX = (8, 6, 24, 18)  # in an image 32 wide and 24 high
TRAIN, VAL = ("a", "b", "c"), ("d", "e")
YOLO = "0 0.5 0.5 0.5 0.5\n"
KITTI = "cat 0.00 0 -1.57 8 6 24 18 2.85 2.63 12.34 0.47 1.49 69.44 -1.56\n"


def voc(name="cat", box=(9, 7, 25, 19), more=""):
    edges = "".join(f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), box))
    return f"<annotation><object><name>{name}</name>{more}<bndbox>{edges}</bndbox></object></annotation>"


def coco_file(stems, pattern="{}.jpg", names=("cat",), **fields):
    item = {"category_id": 1, "bbox": [8, 6, 16, 12]} | fields
    return json.dumps(
        {
            "images": [{"id": i, "file_name": pattern.format(stem)} for i, stem in enumerate(stems)],
            "annotations": [{"id": i + 1, "image_id": i} | item for i in range(len(stems))],
            "categories": [{"id": i, "name": name} for i, name in enumerate(names, 1)],
        }
    )


def each(pattern, stems, text=None):
    return {pattern.format(stem): text for stem in stems}


def write(root, files):
    """A file with no text is an image, and no two images are alike."""
    for name, text in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            Image.fromarray(rng.integers(0, 255, (24, 32, 3), np.uint8)).save(path)
        else:
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def by_folder(image, label, text, train="train", val="val"):
    files = {}
    for split, stems in ((train, TRAIN), (val, VAL)):
        files |= each(image.replace("SPLIT", split), stems)
        files |= each(label.replace("SPLIT", split), stems, text) if text else {}
        files |= {} if text else {label.replace("SPLIT", split): coco_file(stems)}
    return files


def lists(train, val, line="{}"):
    return {name: "\n".join(map(line.format, stems)) for name, stems in ((train, TRAIN), (val, VAL))}


ALL = TRAIN + VAL
IMAGES = each("images/{}.jpg", ALL)
VOC = each("JPEGImages/{}.jpg", ALL) | each("Annotations/{}.xml", ALL, voc())
COCO = IMAGES | {"train.json": coco_file(TRAIN), "val.json": coco_file(VAL)}
LISTED_VOC = VOC | lists("ImageSets/Main/Train.txt", "ImageSets/Main/Validation.txt")
YOLO_FOLDERS = by_folder("images/SPLIT/{}.jpg", "labels/SPLIT/{}.txt", YOLO)
ULTRALYTICS = YOLO_FOLDERS | {"data.yaml": "names: [cat]"}
PAINTED = {"iscrowd": 1, "segmentation": {"size": [24, 32], "counts": [8 * 24 + 6, *[12] * 31, 6 + 8 * 24]}}
LAYOUTS = {
    "CVAT COCO": by_folder(
        "images/SPLIT/{}.jpg", "annotations/instances_SPLIT.json", "", "Train", "Validation"
    ),
    "CVAT VOC": LISTED_VOC,
    "CVAT YOLO": by_folder("obj_SPLIT_data/{}.jpg", "obj_SPLIT_data/{}.txt", YOLO, "Train", "Validation")
    | {"obj.names": "cat\r\n", "Train.txt": "\n".join(f"data/obj_Train_data/{s}.jpg" for s in TRAIN)},
    "Roboflow COCO": by_folder("SPLIT/{}.jpg", "SPLIT/_annotations.coco.json", "", val="valid"),
    "Roboflow VOC": by_folder("SPLIT/{}.jpg", "SPLIT/{}.xml", voc(), val="valid"),
    "Roboflow YOLO": by_folder("SPLIT/images/{}.jpg", "SPLIT/labels/{}.txt", YOLO, val="valid")
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: ['cat']"},
    "FiftyOne": by_folder("SPLIT/data/{}.jpg", "SPLIT/labels.json", "", val="validation"),
    "Label Studio": IMAGES
    | {
        "train.json": coco_file(TRAIN, "/home/me/upload/1/{}.jpg"),
        "eval.json": coco_file(VAL, "C:\\x\\{}.jpg"),
    },
    "unzipped in a folder": {f"export/{k}": v for k, v in COCO.items()} | {"__MACOSX/._a.json": "\0"},
    "names in one word": IMAGES | {"traindata.json": coco_file(TRAIN), "valset.json": coco_file(VAL)},
    "other JSON": COCO | {"tool/cache/state.json": b"\xe9"},
    "hidden files": COCO | {".vscode/train.json": coco_file(VAL), "images/._a.jpg": "\0"},
    "our own outputs": COCO | {"predictions/a.jpg.boxes.jpg": None},
    "nested VOC": each("JPEGImages/x/{}.jpg", ALL)
    | each("Annotations/x/{}.xml", ALL, voc())
    | lists("ImageSets/Main/train.txt", "ImageSets/Main/val.txt", "x/{}"),
    "lists with other names": VOC | lists("cells_train_v2.txt", "my_val.txt", "./JPEGImages/{}.jpg"),
    "a list for each class": VOC
    | lists("ImageSets/Main/cat_train.txt", "ImageSets/Main/cat_val.txt", "{} 1"),
    "stale YOLO paths": by_folder("SPLIT/images/{}.jpg", "SPLIT/labels/{}.txt", YOLO, "one", "two")
    | {"data.yaml": "train: /Users/me/set/one/images\nval: C:\\set\\two\\images\nnames:\n  0: cat"},
    "one COCO file, and folders": each("train/{}.jpg", TRAIN)
    | each("val/{}.jpg", VAL)
    | {"annotations.json": coco_file(ALL)},
    "one COCO file, and lists": IMAGES | {"trainval.json": coco_file(ALL)} | lists("train.txt", "val.txt"),
    "short names, float ids": IMAGES
    | {"trn.json": coco_file(TRAIN, category_id=1.0), "vali.json": coco_file(VAL)},
    "Ultralytics' predictions": ULTRALYTICS | each("runs/detect/val/labels/{}.txt", VAL, YOLO * 2),
    "an empty bbox": COCO | {"val.json": coco_file(VAL, bbox=[], segmentation=[[8, 6, 24, 6, 24, 18]])},
    "CVAT's brush": COCO | {"val.json": coco_file(VAL, bbox=[], attributes={}, **PAINTED)},
    "CVAT's rotation": COCO | {"val.json": coco_file(VAL, bbox=[10, 4, 12, 16], attributes={"rotation": 90})},
    "Roboflow's supercategory": IMAGES
    | {"train.json": coco_file(TRAIN, names=("cat", "cat"), category_id=2)}
    | {"val.json": coco_file(VAL, names=("cat", "cat"), category_id=2)},
    "upper-case suffixes": by_folder("SPLIT/image_2/{}.PNG", "SPLIT/label_2/{}.TXT", KITTI),
    "twin names": by_folder("cats_SPLIT/{}.jpg", "cats_SPLIT/{}.xml", voc()),
    "a longer name beside val": IMAGES | {"my_train.json": coco_file(TRAIN), "val.json": coco_file(VAL)},
    "comments in a list": LISTED_VOC | {"ImageSets/Main/Train.txt": "# ours\na\nb\n\nc"},
    "XML with a namespace": LISTED_VOC | {"Annotations/a.xml": voc().replace("tion>", 'tion xmlns="x">', 1)},
    "inside training_data": by_folder("training_data/SPLIT/{}.jpg", "training_data/SPLIT/{}.xml", voc()),
    "folders of other names": by_folder("SPLIT/photos/{}.jpg", "SPLIT/boxes/{}.xml", voc()),
    "comments among the classes": YOLO_FOLDERS | {"classes.txt": "# ours\r\n#\r\ncat  # furry\r\n"},
    "numbered classes": YOLO_FOLDERS | {"classes.txt": "0: cat"},
    "classes numbered with a tab": YOLO_FOLDERS | {"classes.txt": "0\tcat"},
    "quoted classes": YOLO_FOLDERS | {"classes.txt": '"cat"'},
    "the path key": {f"v2/{name}": text for name, text in YOLO_FOLDERS.items()}
    | {f"v1/{name}": text and text * 2 for name, text in YOLO_FOLDERS.items()}
    | {"data.yaml": "path: /home/me/v2\ntrain: images/train\nval: images/val\nnames: [cat]"},
    "stale paths of another layout": ULTRALYTICS
    | {"data.yaml": "path: gone\ntrain: /drive/train/images\nval: ../valid/images\nnames: [cat]"},
    "a comparison inside": LISTED_VOC
    | {"cmp/vit_seed0/boxes.gt.json": '{"images": [{"id": 1}], "annotations": [], "categories": []}'}
    | {"cmp/vit_seed0/test/20250101_120000/vis_data/vis_image/a.png": None},
    "the VOC devkit, whose classes include train": LISTED_VOC
    | {"ImageSets/Main/trainval.txt": "\n".join(ALL)}
    | lists("ImageSets/Main/train_train.txt", "ImageSets/Main/train_val.txt", "{} -1"),
    "Darknet's detections": LISTED_VOC | {"ImageSets/Main/comp4_det_test_cat.txt": "d 0.9 8 6 24 18"},
    "YOLOv5's runs": ULTRALYTICS | {"runs/val/exp2/labels.jpg": None, "runs/train/exp/labels/a.txt": YOLO},
    "another program's config": LISTED_VOC | {"config.yaml": "path: /out\nseed: 0\ntrain: {epochs: 3}"},
    "YOLO polygons": ULTRALYTICS | each("labels/val/{}.txt", VAL, "0 .25 .25 .75 .5 .5 .75"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_its_own_splits_and_no_warning(layout, tmp_path, cli):
    root = write(tmp_path / "set", LAYOUTS[layout])
    for name, stems in (("train", TRAIN), ("val", VAL)):
        split = read_split(root, name)
        assert split.classes == ["cat"]
        found = {record.path.stem: [item.box for item in record.annotations] for record in split.records}
        assert found == dict.fromkeys(stems, [pytest.approx(BOX)])
    report = cli("doctor", root)
    assert report["warnings"] == [] and report["splits"]["val"]["boxes_by_class"] == {"cat": 2}


def test_kitti_whose_other_folders_repeat_the_numbers(tmp_path):
    files = each("training/label_2/{}.txt", ALL, KITTI) | lists("ImageSets/train.txt", "ImageSets/val.txt")
    for folder in ("training/image_2", "training/image_3", "testing/image_2"):
        files |= each(folder + "/{}.png", ALL)
    write(tmp_path, files | {"ImageSets/test.txt": "a\nd"})
    wanted = [tmp_path / f"training/image_2/{stem}.png" for stem in VAL]
    assert [record.path for record in read_split(tmp_path, "test").records] == wanted
    shutil.rmtree(tmp_path / "testing")
    assert [record.path for record in read_split(tmp_path, "test").records] == wanted


@pytest.mark.parametrize("folder, suffix, text", [("Annotations", "xml", voc()), ("labels", "txt", KITTI)])
def test_an_old_copy_of_the_labels_is_not_read(folder, suffix, text, tmp_path, cli):
    files = IMAGES | lists("train.txt", "val.txt") | each(f"{folder}/{{}}.{suffix}", ALL, text)
    files |= each(f"{folder}_old/{{}}.{suffix}", ALL, text.replace("cat", "dog"))
    report = cli("doctor", write(tmp_path / "set", files))
    assert report["splits"]["train"]["boxes_by_class"] == {"cat": 3}
    assert re.match(r"5 files are left out.*_old/a\.", *report["warnings"])


FLAGGED = {
    "2 files are left out.*val_v1/d.txt": ULTRALYTICS | each("labels/val_v1/{}.txt", VAL, YOLO * 2),
    "1 boxes are given twice.*a.jpg": ULTRALYTICS | {"labels/train/a.txt": YOLO * 2},
    "2 files are left out.*y.xml": LISTED_VOC | each("Annotations/{}.xml", "yz", voc()),
    "test split cannot be used.*'annotations' is missing": COCO
    | {"images/z.jpg": None, "test.json": json.dumps(json.loads(coco_file("z")) | {"annotations": None})},
    "no training boxes of 'dog'": LISTED_VOC | {"Annotations/d.xml": voc("dog")},
    "overlap: 1 train images.*a.jpg.*not trained on": COCO | {"val.json": coco_file("dea")},
    "1 files are left out for having no labels.*z.jpg": COCO | {"images/z.jpg": None},
    "1 files are left out for being in no split.*c.jpg": VOC | {"train.txt": "a\nb", "val.txt": "d\ne"},
    "1 files are left out for being tables.*test.csv": LISTED_VOC | {"test.csv": "a.jpg"},
    "1 images have no label file.*z.jpg": ULTRALYTICS | {"images/train/z.jpg": None},
    "1 files are left out for having no image.*d.txt": ULTRALYTICS | {"labels/train/d.txt": YOLO},
    "1 boxes have no area.*a.jpg": LISTED_VOC | {"Annotations/a.xml": voc(box=(9, 7, 9, 19))},
    "1 boxes were drawn backwards.*a.jpg": LISTED_VOC | {"Annotations/a.xml": voc(box=(25, 7, 9, 19))},
    "3 of 3 boxes reach far past": COCO | {"train.json": coco_file(TRAIN, bbox=[20, 12, 40, 22])},
    "in no split.*old/b/more.json": COCO | {"old/b/more.json": coco_file(VAL)},
    "test split cannot be used.*'z.jpg'": COCO | {"test.json": coco_file("z")},
}


@pytest.mark.parametrize("message", FLAGGED)
def test_a_likely_mistake_is_flagged(message, tmp_path, cli):

    assert re.search(message, "\n".join(cli("doctor", write(tmp_path / "set", FLAGGED[message]))["warnings"]))


NO_BOXES = json.dumps(json.loads(coco_file(TRAIN)) | {"annotations": []})
ROBOFLOW = LAYOUTS["Roboflow YOLO"]
REFUSED = {
    "It has no boxes": COCO | {"train.json": NO_BOXES},
    "val.json is empty": COCO | {"val.json": ""},
    "look normalised": COCO | {"train.json": coco_file(TRAIN, bbox=[0.1, 0.2, 0.5, 0.5])},
    "normalised to 0..1": VOC | each("Annotations/{}.xml", ALL, voc(box=(0.1, 0.2, 0.6, 0.7))),
    "marked crowd, difficult": VOC | each("Annotations/{}.xml", ALL, voc(more="<difficult>1</difficult>")),
    "None of its boxes covers": COCO | {"train.json": coco_file(TRAIN, bbox=[50, 50, 9, 9])},
    "annotation 1: its bbox is []": COCO | {"train.json": coco_file(TRAIN, bbox=[])},
    "val.json has the class 'dog'": COCO | {"val.json": coco_file(VAL, names=("dog",))},
    "save it as UTF-8": VOC | {"Annotations/a.xml": '<?xml version="1.0" encoding="gb2312"?>' + voc()},
    "a.txt, line 1: a YOLO label is": ULTRALYTICS | {"labels/train/a.txt": "0 16 12 16 12"},
    "the image 'a.jpg', which is not": LAYOUTS["FiftyOne"] | {"validation/labels.json": coco_file("a")},
    "Cannot read the image": COCO | {"images/a.jpg": "not an image"},
    "no labels for them": IMAGES,
    "classes.txt has the line 'cat,dog'": YOLO_FOLDERS | {"classes.txt": "cat,dog"},
    "classes.txt has the line '#pets'": YOLO_FOLDERS | {"classes.txt": "#pets\ncat"},
    "has the line 'Class names'": YOLO_FOLDERS | {"classes.txt": "Class names\ncat"},
    "has the line 'id,name'": YOLO_FOLDERS | {"classes.txt": "id,name\n0,cat"},
    "has the line '['": YOLO_FOLDERS | {"classes.txt": '[\n"cat"\n]'},
    "set `kpt_shape`": ULTRALYTICS | {"labels/val/d.txt": "0 .5 .5 .2 .2 .4 .4 2 .6 .6 2"},
    "the image 'c.jpg', which is not": each("photos/{}.jpg", "abde")
    | each("masks/{}.png", ALL)
    | {"train.json": coco_file(TRAIN), "val.json": coco_file(VAL)},
    "Call it `exclude`": VOC | {"data.yaml": "exlude: [JPEGImages/a.jpg]"},
    "`path` names no folder": {f"v1/{name}": text for name, text in VOC.items()} | {"data.yaml": "path: v2"},
    "`test` names no labelled images": ULTRALYTICS
    | {"images/last/z.jpg": None, "labels/last/z.txt": YOLO}
    | {"data.yaml": "train: images/train\nval: images/val\ntest: images/lsat"},
    "my_train.csv seems to hold a split": VOC | {"my_train.csv": "a.jpg", "my_val.csv": "d.jpg"},
    "'a cat' and 'a-cat'": VOC | {"Annotations/a.xml": voc("a cat"), "Annotations/b.xml": voc("a-cat")},
    "`names` must be a list": YOLO_FOLDERS | {"data.yaml": "names: cat,dog"},
    "`nc` is 3": YOLO_FOLDERS | {"data.yaml": "names: [cat]\nnc: 3"},
    "`val` names images/gone": YOLO_FOLDERS | {"data.yaml": "train: images/train\nval: images/gone"},
    "`val` names ../valid/images": {k: v for k, v in ROBOFLOW.items() if "valid/labels" not in k},
    "`val` names no labelled images": {k.replace("valid/", "check/"): v for k, v in ROBOFLOW.items()},
    "or mend `path`": {"data.yaml": "path: gone\ntrain: images"},
    "`train` names train.csv": VOC | {"data.yaml": "train: train.csv", "train.csv": "file\na.jpg"},
    "train.csv seems to hold a split": VOC | {"train.csv": "file\na.jpg"},
    "metadata.csv seems to hold a split": VOC | {"metadata.csv": "file,Split\na.jpg,train"},
    "boxes.csv are not read": IMAGES | {"boxes.csv": "filename,xmin"},
    r"classes.txt has the line 'cat\tdog'": YOLO_FOLDERS | {"classes.txt": "cat\tdog"},
    "splits.json seems to hold a split": VOC | {"splits.json": '{"val": ["a"]}'},
    "images/val seems to hold a split": {k: v for k, v in ULTRALYTICS.items() if "labels/val" not in k},
    "`rename` has 'dgo'": VOC | {"data.yaml": "rename: {dgo: dog}"},
    "`exclude` names gone": VOC | {"data.yaml": "exclude: [gone]"},
    "`allow` takes": VOC | {"data.yaml": "allow: [everything]"},
    "both describe a dataset": {f"{v}/{name}": text for v in "xy" for name, text in ULTRALYTICS.items()},
}
PLACES = each("{}.jpg", ("train/a", "train/b", "harbour/c", "val/d", "val/e"))
PLACES |= {name.replace(".jpg", ".xml"): voc() for name in PLACES}
# What the error says, the files, and the line of data.yaml that settles it.
AMBIGUOUS = [
    ("a.xml", ULTRALYTICS | {"images/train/a.xml": voc("dog")}, "format: yolo"),
    ("'Cat'", LISTED_VOC | {"Annotations/d.xml": voc("Cat")}, "rename: {'Cat': 'cat'}"),
    (
        "'cat#2'",
        COCO
        | {"val.json": coco_file(VAL, names=["cat"] * 2, category_id=2)}
        | {"train.json": coco_file(TRAIN, names=["cat"] * 2)},
        "rename: {'cat#1': cat, 'cat#2': cat}",
    ),
    ("iscrowd", COCO | {"val.json": coco_file(VAL, **PAINTED)}, "crowd: learn"),
    (
        "6 of 11 images have no label file",
        ULTRALYTICS | each("images/val/{}.jpg", "uvwxyz"),
        "unlabelled: skip",
    ),
    ("harbour/c.jpg", PLACES, "train: [train, harbour]"),
    ("a.jpg is labelled twice", LISTED_VOC | {"JPEGImages/a.xml": voc("dog")}, "exclude: [JPEGImages/a.xml]"),
    ("a.jpg or", LISTED_VOC | {"JPEGImages/a.png": None}, "exclude: [JPEGImages/a.png]"),
    ("numbers the classes", ULTRALYTICS | {"labels/classes.txt": "dog"}, "exclude: ['*/classes.txt']"),
    ("val/z.txt", ULTRALYTICS | {"labels/val/z.txt": YOLO, "images/train/z.jpg": None}, "unlabelled: skip"),
    ("two versions", LISTED_VOC | {"ImageSets/Main/train2.txt": "a\nd"}, "train: ImageSets/Main/Train.txt"),
    (
        "my_test",
        IMAGES | {"rest.json": coco_file(TRAIN), "my_test.json": coco_file(VAL)},
        "val: my_test.json",
    ),
]


@pytest.mark.parametrize("cause, files, line", AMBIGUOUS, ids=[row[0] for row in AMBIGUOUS])
def test_an_open_question_stops_until_a_key_settles_it(cause, files, line, tmp_path):
    with pytest.raises(InputError) as error:
        read_split(write(tmp_path, files), "train")
    assert all(word in str(error.value) for word in (cause, "data.yaml", line.split()[0]))
    write(tmp_path, {"data.yaml": f"{files.get('data.yaml', '')}\n{line}"})
    for name, stems in (("train", TRAIN), ("val", VAL)):
        split = read_split(tmp_path, name)
        found = {r.path.stem: [(item.box, item.ignore) for item in r.annotations] for r in split.records}
        assert split.classes == ["cat"] and found == dict.fromkeys(stems, [(BOX, False)])


@pytest.mark.parametrize(
    "files, allowed, classes",
    [
        (VOC | {"Annotations/d.xml": voc("Cat")}, "similar-names", ["Cat", "cat"]),
        (VOC | {"train.txt": "a\nb", "val.txt": "a\nb"}, "overlap", ["cat"]),
        (COCO | {"train.json": coco_file(TRAIN, bbox=[20, 12, 30, 22])}, "overhang", ["cat"]),
    ],
)
def test_a_user_who_means_it_can_say_so(files, allowed, classes, tmp_path):
    with pytest.raises(InputError, match=f"allow: .{allowed}"):
        read_split(write(tmp_path, files), "train")
    assert read_split(write(tmp_path, {"data.yaml": f"allow: [{allowed}]"}), "train").classes == classes


@pytest.mark.parametrize("gone, sizes", [("valid/", {"train": 2, "val": 1}), ("train/", {"val": 2})])
def test_roboflow_states_splits_that_its_export_lacks(gone, sizes, tmp_path, cli):
    write(tmp_path / "set", {name: text for name, text in ROBOFLOW.items() if not name.startswith(gone)})
    assert {name: own["images"] for name, own in cli("doctor", "set")["splits"].items()} == sizes


def test_a_roboflow_project_may_be_named_after_its_class(tmp_path):
    write(tmp_path, IMAGES | {"train.json": coco_file(ALL, names=("Cat", "cat"), category_id=2)})
    split = read_split(tmp_path, "train")
    assert {split.classes[item.label] for record in split.records for item in record.annotations} == {"cat"}


@pytest.mark.parametrize(
    "files, images",
    [
        (LISTED_VOC | {"Annotations/x, [1] #2.xml": "<cut"}, 3),
        (ULTRALYTICS | each("labels/train/{}.txt", "xy", YOLO) | {"images/train/z.jpg": None}, 4),
    ],
)
def test_the_line_that_an_error_advises_can_be_pasted(files, images, tmp_path):
    with pytest.raises(InputError) as error:
        read_split(write(tmp_path, files), "train")
    write(tmp_path, {"data.yaml": re.search("write `(.*?)`", str(error.value))[1]})
    assert len(read_split(tmp_path, "train").records) == images


def test_a_data_yaml_elsewhere_serves_a_folder_that_cannot_be_written(tmp_path, cli):
    write(tmp_path / "set", LISTED_VOC)
    write(tmp_path, {"mine/pets.yaml": f"path: {tmp_path / 'set'}\nrename: {{cat: pet}}"})
    assert cli("doctor", "mine/pets.yaml")["splits"]["val"]["boxes_by_class"] == {"pet": 2}


def test_nc_counts_classes_that_have_no_box_yet(tmp_path):
    assert read_split(write(tmp_path, YOLO_FOLDERS | {"data.yaml": "nc: 3"}), "val").classes == list("012")


@pytest.mark.parametrize("given", ["set", "set/test"])
def test_a_lone_test_folder_is_scored_whole_and_not_trained_on(given, tmp_path, cli):
    write(tmp_path / "set/test", VOC)
    assert {name: own["images"] for name, own in cli("doctor", given)["splits"].items()} == {"test": 5}
    assert "`train: .`" in cli("train", "bccd/overfit_r50.py", "--data", given, fails=True)
    write(tmp_path / given, {"data.yaml": "train: ."})
    assert len(read_split(tmp_path / given, "train").records) == 4


@pytest.mark.parametrize("frames, held", [(range(10), {"2", "6"}), (["photo"], {"photo"})])
def test_clips_that_are_numbered_alike_hold_out_a_fifth(frames, held, tmp_path):
    """Stored runs were scored on these frames."""
    names = [f"clip{index}/{frame}" for index in range(5) for frame in frames]
    records = read_split(write(tmp_path, each("{}.jpg", names) | each("{}.txt", names, YOLO)), "val").records
    assert len(records) == len(names) // 5 and {record.path.stem for record in records} == held


def test_what_is_scored_is_not_trained_on(tmp_path):
    shutil.copy(
        write(tmp_path, COCO | {"val.json": coco_file("dea")}) / "images/b.jpg", tmp_path / "images/d.jpg"
    )
    assert [record.path.stem for record in read_split(tmp_path, "train").records] == ["c"]


@pytest.mark.parametrize("message", REFUSED)
def test_doctor_refuses(message, tmp_path, cli):
    assert message in cli("doctor", write(tmp_path / "set", REFUSED[message]), fails=True)
    assert not Path("samples.png").exists()


def test_doctor_asks_for_the_folder_of_a_label_file(tmp_path, cli):
    assert "Give the folder" in cli("doctor", write(tmp_path / "set", COCO) / "train.json", fails=True)


def test_train_refuses_data_with_nothing_to_learn(tmp_path, cli):
    root = write(tmp_path / "set", REFUSED["It has no boxes"])
    assert "Nothing can be learned" in cli("train", "bccd/overfit_r50.py", "--data", root, fails=True)


def test_doctor_counts_draws_and_can_run_inside_the_folder(tmp_path, cli):
    write(tmp_path, each("{}.jpg", ALL) | each("{}.txt", ALL, YOLO) | {"classes.txt": "cat", "notes.pkl": ""})
    write(tmp_path, {"train.txt": "a\nb\nc", "val.txt": "d\ne"})
    shutil.copy("a.jpg", "d.jpg")
    report = cli("doctor", ".")
    assert report == cli("doctor", ".") and report["classes"] == ["cat"]
    assert report["left_out"] == {"being scored too": ["a.jpg"]}
    assert (report["overlap"], report["copies"]) == ({"train and val": 0}, {"train and val": 1})
    train = report["splits"]["train"]
    assert train["images"] == 2 and train["box_sizes"] == {"small": 2, "medium": 0, "large": 0}

    assert tuple(read_image("samples.png")[20 + 150, 100]) == colour_of("cat")  # the box's left edge
    Path("b.jpg").write_bytes(Path("b.jpg").read_bytes()[:-200])
    assert "b.jpg" in cli("doctor", ".", fails=True)


def test_a_run_parses_each_coco_file_once_and_logs_each_warning_once(tmp_path, monkeypatch):
    from vit_backbone.engine import configs, folder_dataset

    parsed, logged, parse = [], [], coco.parse_json
    monkeypatch.setattr(
        coco, "parse_json", lambda text, path, **k: parsed.append(path.name) or parse(text, path, **k)
    )
    monkeypatch.setattr(folder_dataset, "print_log", lambda text, *_: logged.append(text))
    root = str(write(tmp_path, COCO | {"val.json": coco_file("dea"), "images/z.jpg": None}))
    folder_dataset.use_folder(configs.load_config("bccd/overfit_r50.py"), root)
    assert [len(folder_dataset.DetectionFolder(root, name)) for name in ("train", "val", "test")] == [2, 3, 3]
    assert parsed == ["train.json", "val.json"]
    assert [sum(word in text for text in logged) for word in ("overlap", "z.jpg")] == [1, 1]


@pytest.mark.parametrize("name, images, boxes", [("aquarium", (448, 127), 4233), ("kitti", (742, 224), 6444)])
def test_real_folders(data, name, images, boxes):
    splits = [read_split(data / name, own) for own in ("train", "val")]
    lines = [line for path in (data / name).glob("*/label*/*.txt") for line in path.read_text().splitlines()]
    assert tuple(len(split.records) for split in splits) == images
    assert sum(split.counts["boxes"] for split in splits) == boxes
    assert boxes == sum(not line.startswith("DontCare") for line in lines if line.strip())
