"""Files as people save them give the clean result, or an error that names them."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import write_coco
from PIL import Image

from vit_backbone import InputError, load_frame
from vit_backbone.datasets.detection import read_split
from vit_backbone.engine.folder_dataset import DetectionFolder

ODD = "我的 data"


def as_text(value):
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_text(item) for item in value]
    if isinstance(value, float):
        return f"{value:.17e}"
    return value.replace("/", "\\") if isinstance(value, str) else json.dumps(value)


def resave(path, change=as_text):
    text = json.dumps(change(json.loads(path.read_text("utf-8-sig"))), indent=1, ensure_ascii=False)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")


def test_tables(scenes, tmp_path, monkeypatch):
    folder = shutil.copytree(scenes, tmp_path / ODD) / "v1.0-generated"
    flat = lambda rows: [r | {"camera_intrinsic": sum(r["camera_intrinsic"], [])} for r in rows]  # noqa: E731
    resave(folder / "calibrated_sensor.json", flat)
    resave(
        folder / "sample_data.json",
        lambda rows: rows + [r | {"is_key_frame": False, "filename": ""} for r in rows],
    )
    for path in set(folder.glob("*.json")) - {folder / "generated.json"}:
        resave(path)
    monkeypatch.chdir(folder)
    found, clean = load_frame("..", 1, split="val"), load_frame(scenes, 1, split="val")
    assert torch.equal(found.rig.project(found.boxes[:, :3])[0], clean.rig.project(clean.boxes[:, :3])[0])
    assert np.array_equal(found.annotations.points, clean.annotations.points)
    assert torch.equal(torch.stack(found.images), torch.stack(clean.images))


def test_coco(tmp_path, monkeypatch):
    clean, root = write_coco(tmp_path / "clean"), write_coco(tmp_path / ODD)
    for path in list(root.glob("annotations/*")):
        resave(path)
        path.rename(path.with_suffix(".JSON"))
    monkeypatch.chdir(clean)
    found, wanted = (
        [
            [(item.box, item.label, item.ignore) for item in record.annotations]
            for record in read_split(own, "val").records
        ]
        for own in (f"../{ODD}", ".")
    )
    assert found == wanted and len(found) == 4


def turned(pixels, path):
    """Stored on its side, with the tag that makes a viewer show it upright."""
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(path, exif=exif)


def test_training_sees_upright_pixels_and_refuses_a_cut_off_file(tmp_path):
    root = write_coco(tmp_path)
    pixels = np.array(Image.open(root / "val2017/0.png"))
    turned(pixels, root / "val2017/0.png")
    Image.fromarray(pixels).save(cut := root / "val2017/1.png", "JPEG")
    cut.write_bytes(cut.read_bytes()[:1500])
    dataset = DetectionFolder(root, "val", pipeline=[dict(type="LoadImageFromFile", backend_args=None)])
    assert np.array_equal(dataset[0]["img"], pixels[..., ::-1])
    with pytest.raises(InputError, match="1.png.*truncated"):
        dataset[1]


def test_an_exif_rotation_never_moves_the_calibration(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (64, 36, 3), np.uint8)
    turned(pixels, tmp_path / "前 1.PNG")
    pose = [0, 0, 1, 1, -1, 0, 0, 0, 0, -1, 0, 1.5]
    camera = {"images": "前 1.PNG", "intrinsics": [50, 0, 32, 0, 50, 18, 0, 0, 1], "ego_from_camera": pose}
    (rig := tmp_path / "rig.json").write_text(json.dumps({"cameras": {"前": camera}}))
    with pytest.raises(InputError, match="1.PNG has an EXIF rotation"):
        load_frame(rig)
    rig.write_text(json.dumps({"cameras": {"前": camera | {"width": 64, "height": 36}}}))
    assert np.array_equal(load_frame(rig).images[0].permute(1, 2, 0), np.rot90(pixels))
