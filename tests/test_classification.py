import shutil
from pathlib import Path

import pytest
import torch
import transformers
from helpers import small_vit, write_classes
from mmengine.registry import DATASETS
from PIL import Image
from test_detection_layouts import each, write
from test_releases import ARCHIVES, unpack

from vit_backbone import Classifier, InputError
from vit_backbone.datasets.class_folders import read_class_folders
from vit_backbone.engine.classification import use_class_folders
from vit_backbone.engine.configs import load_config
from vit_backbone.engine.running import ready_to_test, train

GOOGLE = "google/vit-base-patch16-224"


@torch.no_grad()
def test_logits_and_labels_are_those_of_transformers(cli, data):
    photo = next((data / "nuscenes-sample").rglob("*CAM_FRONT__*.jpg"))
    reference = transformers.ViTForImageClassification.from_pretrained(GOOGLE)
    pixels = transformers.AutoImageProcessor.from_pretrained(GOOGLE)(Image.open(photo), return_tensors="pt")
    logits = reference(**pixels).logits
    torch.testing.assert_close(
        Classifier.from_pretrained()(pixels["pixel_values"]), logits, atol=1e-3, rtol=0
    )
    best = cli("predict", photo)["images"][0]["labels"][0]
    assert best["label"] == reference.config.id2label[int(logits.argmax())]
    assert best["score"] == pytest.approx(float(logits.softmax(1).max()), abs=0.01)


@pytest.mark.parametrize("pool", ["cls", "mean"])
def test_the_head_reads_cls_or_the_mean_through_tanh(pool):
    model, images = Classifier(small_vit(pool=pool), ["a", "b", "c"], pre_logits=5), torch.randn(2, 3, 20, 30)
    out = model.vit(images)
    token = out.cls if pool == "cls" else out.patches.mean(1)
    torch.testing.assert_close(model(images), model.head(model.pre_logits[0](token).tanh()))


def test_weights_without_a_head_are_refused():
    with pytest.raises(InputError, match="no classification head"):
        Classifier.from_pretrained("facebook/dinov2-small")


def test_fine_tuning_at_another_resolution(cli, tmp_path, tiny_weights):
    root = write_classes(tmp_path / "set")
    options = [
        f"model.pretrained={tiny_weights}",
        "model.image_size=(30,70)",
        "optim_wrapper.optimizer.lr=0.03",
    ]
    cli(
        "train",
        "classification/folder_vit-s.py",
        "--data",
        root,
        "--work-dir",
        "run",
        "--cfg-options",
        *options,
    )
    assert cli("test", "run/folder_vit-s.py", "run/epoch_5.pth")["classes/accuracy"] == 1
    other = write_classes(tmp_path / "other")
    (other / "绿").rename(other / "a")
    shipped = ["classification/folder_vit-s.py", "run/epoch_5.pth", "--cfg-options", *options]
    assert "has the classes" in cli("test", *shipped, "--data", other, fails=True)
    (other / "a").rename(other / "绿")
    shutil.rmtree(other / "red {{x}}")  # so the folder's first class is the model's second
    scored = other.rename(tmp_path / "test")
    assert cli("test", *shipped, "--data", scored)["classes/accuracy"] == 1
    trained = ["--config", "run/folder_vit-s.py", "--checkpoint", "run/epoch_5.pth"]
    assert {row["labels"][0]["label"] for row in cli("predict", root / "绿", *trained)["images"]} == {"绿"}


def test_a_folder_that_was_not_trained_on_is_not_scored_on_a_fifth_of_itself(
    tmp_path, tiny_weights, monkeypatch
):
    def check(data, split="test"):
        cfg = load_config("run/folder_vit-s.py", [f"test_dataloader.dataset.split={split}"])
        return len(ready_to_test(cfg, "run/epoch_1.pth", data=str(data)).test_dataloader.dataset)

    monkeypatch.chdir(tmp_path)
    options = [f"model.pretrained={tiny_weights}", "model.image_size=(28,28)", "train_cfg.max_epochs=1"]
    train(load_config("classification/folder_vit-s.py", options), "run", str(write_classes(tmp_path / "set")))
    assert check((tmp_path / "set").rename(tmp_path / "moved")) == 4
    with pytest.raises(InputError, match="other has no val or test split.*split=all"):
        check(other := write_classes(tmp_path / "other", 5))
    assert check(other, "all") == 10


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)
def test_a_checkpoint_with_no_fingerprint_knows_its_folder_by_its_path(archive, cli):
    unpack(archive)
    command = ["test", "runs/classifier/classifier.py", "runs/classifier/iter_40.pth"]
    command += ["--cfg-options", "test_dataloader.dataset.split=test", "--data"]  # as in the shipped config
    assert "classes/accuracy" in cli(*command, "classes")
    assert "split=all" in cli(*command, shutil.copytree("classes", "other"), fails=True)


def test_splits_share_no_image(tmp_path):
    def paths(split):
        return {path for path, _ in read_class_folders(tmp_path, split).items}

    write_classes(tmp_path / "train")
    assert len(paths("train")) == 16 and len(paths("val")) == 4 and not paths("train") & paths("val")
    assert len(paths("all")) == 20
    write_classes(tmp_path / "validation", 3)  # its first class begins with the same three images
    assert len(paths("train")) == 17 and len(paths("val")) == 6 and paths("test") == paths("val")
    shutil.copytree(tmp_path / "validation/绿", Path(tmp_path, "validation/blue"))
    with pytest.raises(InputError, match="blue is a class that training lacks"):
        paths("val")


def test_any_split_name_subfolders_and_image_type(tmp_path):
    files = ["Training/x/1.gif", "Training/x/more/2.ppm", "Training/y/3.jfif", "eval/y/4.jpg"]
    write(tmp_path, dict.fromkeys(files) | {"runs/first/.lock": "", "Training/out/predictions.json": "{}"})
    found = [read_class_folders(tmp_path, name).items for name in ("train", "val")]
    assert sum(found, []) == [(tmp_path / name, label) for name, label in zip(files, "xxyy")]
    write(tmp_path / "odd", each("{}/1.jpg", ("big_train/x", "big_train/y", "small val/x")))
    assert read_class_folders(tmp_path / "odd", "val").items == [(tmp_path / "odd/small val/x/1.jpg", "x")]
    write(tmp_path / "zip", each("pets/{}/1.jpg", ("trainval/x", "trainval/y", "val/y")))
    assert read_class_folders(tmp_path / "zip", "val").items == [(tmp_path / "zip/pets/val/y/1.jpg", "y")]
    write(tmp_path / "used", each("{}/1.jpg", ("x", "y", "runs/classify/train", "work_dirs/first")))
    assert read_class_folders(tmp_path / "used", "train").classes == ["x", "y"]
    vehicles = write(tmp_path / "vehicles", each("{}/1.jpg", ("bus", "train", "test_car")))
    assert read_class_folders(vehicles, "train").classes == ["bus", "test_car", "train"]


@pytest.mark.parametrize(
    "files, message",
    [
        (("cat/1.jpg", "dog/1.jpg", "val/cat/1.jpg"), "cat lies beside val/"),
        (("cat/train/1.jpg", "cat/val/1.jpg", "dog/train/1.jpg", "dog/val/1.jpg"), "splits of its own"),
        (("cat/1.jpg", "dog/1.jpg", "pets_train.csv", "pets_val.csv"), "csv is not read"),
        (("train/cat.1.jpg", "test/1.jpg"), "a folder of images for each class"),
        (("pets/cat/1.jpg", "pets/dog/1.jpg"), "If they are in pets/"),
        (("test/cat/1.jpg", "test/dog/1.jpg"), "only for scoring"),
        (("cat/1.jpg", "dog/1.jpg", "train.csv"), "train.csv is not read"),
        (("cat/1.jpg", "dog/1.jpg", "split.csv"), "split.csv is not read"),
        (("cat/1.jpg", "dog/1.jpg", "splits/val.csv"), "val.csv is not read"),
        (("cat/1.jpg", "dog/1.jpg", "fox/1.mp4"), "fox holds no images"),
    ],
)
def test_class_folders_that_would_train_wrongly(files, message, tmp_path):
    write(tmp_path, {name: None if name.endswith(".jpg") else "1.jpg" for name in files})
    with pytest.raises(InputError, match=message):
        read_class_folders(tmp_path, "train")


def test_classes_that_differ_by_case_stay_two_only_if_the_config_lists_them(tmp_path):
    root, config = str(write(tmp_path, each("{}/1.jpg", "Aa"))), "classification/folder_vit-s.py"
    with pytest.raises(InputError, match="'A' and 'a'.*model.classes"):
        use_class_folders(load_config(config), root, None)
    use_class_folders(cfg := load_config(config, ["model.classes=a,A"]), root, None)
    assert [label for _, label in DATASETS.build(cfg.train_dataloader.dataset).items] == [1, 0]


def test_a_string_is_no_list_of_classes(cli, tmp_path):
    command = "train", "classification/folder_vit-s.py", "--data", write_classes(tmp_path / "set")
    assert "must be a list" in cli(*command, "--cfg-options", "model.classes='cat dog'", fails=True)


def test_images_and_their_masks_are_no_classes(tmp_path):
    for name in ("Images", "masks"):
        write_classes(tmp_path / name, 3)
    with pytest.raises(InputError, match="Images/ and masks/"):
        read_class_folders(tmp_path, "train")
