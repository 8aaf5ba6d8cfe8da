"""Files as people save them give the clean result, or an error that names them."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import write_coco
from PIL import Image, ImageOps

from vit_backbone import InputError, load_frame
from vit_backbone.datasets.detection import read_split
from vit_backbone.datasets.images import SUFFIXES, read_header, read_image, write_drawing
from vit_backbone.engine.folder_dataset import DetectionFolder
from vit_backbone.viz.video import write_video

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


def oriented(pixels, path, orientation):
    """Returns the pixels as a viewer shows them."""
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = orientation
    Image.fromarray(pixels).save(path, exif=image.getexif())
    return np.array(ImageOps.exif_transpose(image).convert("RGB"))


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("shape", [(4, 6), (4, 6, 3)])
def test_every_exif_orientation_is_applied_once(suffix, shape, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    for orientation in range(1, 9):
        shown = oriented(pixels, path := tmp_path / f"a{suffix}", orientation)
        assert np.array_equal(read_image(path), shown) and read_header(path).size == shown.shape[:2]
        assert np.array_equal(read_image(path, upright=False), Image.fromarray(pixels).convert("RGB"))
        assert read_header(path, upright=False).size == (4, 6)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_labels_made_on_the_stored_pixels_turn_with_them(orientation, tmp_path):
    root = write_coco(tmp_path)
    shown = oriented(np.array(Image.open(root / "val2017/0.png")), root / "val2017/0.png", orientation)
    with pytest.raises(InputError, match="EXIF turns .*0.png.*`exif: ignored`"):
        read_split(root, "val")
    (root / "data.yaml").write_text("exif: ignored")
    (item,) = read_split(root, "val").records[0].annotations
    ys, xs = (shown[..., 0] == 255).nonzero()
    assert item.box == (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)
    assert set(item.mask[0][::2]) == set(item.box[::2])


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_a_deep_image_has_the_brightness_of_its_eight_bit_copy(name, bits, tmp_path):
    colour = np.random.default_rng(0).integers(0, 255, (4, 6, 3), np.uint8)
    for pixels, wanted in ((colour[..., ::-1], colour), (colour[..., 0], colour[..., [0, 0, 0]])):
        cv2.imwrite(str(tmp_path / name), pixels.astype(np.uint16) << (bits - 8))
        assert np.array_equal(read_image(tmp_path / name), wanted)


def test_a_dark_image_that_was_widened_to_16_bits_stays_dark(tmp_path):
    pixels = np.arange(24, dtype=np.uint16).reshape(4, 6)
    cv2.imwrite(str(tmp_path / "a.png"), pixels * 257)
    assert np.array_equal(read_image(tmp_path / "a.png")[..., 0], pixels)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_a_transparent_page_stays_visible(mode, ink, tmp_path):
    pixels = np.full((4, 6, 4), ink, np.uint8)
    pixels[..., 3] = [255, 0] * 3
    Image.fromarray(pixels).convert(mode).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png")[0, :2, 0].tolist() == [ink, 255 - ink]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_picture_replaces_only_one_that_we_drew(suffix, tmp_path):
    pixels = np.full((8, 8, 3), 200, np.uint8)
    for _ in range(2):
        write_drawing(ours := tmp_path / f"ours{suffix}", pixels)
    assert abs(read_image(ours).mean() - 200) < 2 and abs(cv2.imread(str(ours)).mean() - 200) < 2
    Image.fromarray(pixels).save(theirs := tmp_path / f"theirs{suffix}")
    with pytest.raises(InputError, match="did not draw it"):
        write_drawing(theirs, pixels)


def test_a_video_replaces_only_one_that_we_made_and_says_so_before_the_work(tmp_path):
    pictures, video = np.zeros((3, 32, 32, 3), np.uint8), tmp_path / "predictions.mp4"
    for _ in range(2):
        write_video(video, iter(pictures))
    assert cv2.VideoCapture(str(video)).get(cv2.CAP_PROP_FRAME_COUNT) == 3
    video.write_bytes(b"no mark")
    with pytest.raises(InputError, match="did not draw it"):
        write_video(video, iter(()))
    video.with_suffix(".json").write_text(json.dumps({"picture": "out/predictions.mp4"}))
    write_video(video, iter(pictures))


def test_doctor_keeps_the_users_pictures_and_knows_token_folders(cli, scenes, tiny_weights):
    cli("tokens", scenes, "--all", "--weights", tiny_weights, "--size", "56x98", "-o", "tokens")
    Image.new("RGB", (4, 4)).save("calibration.png")
    before = Path("calibration.png").read_bytes()
    assert "Choose another -o" in cli("doctor", "tokens", fails=True)
    assert cli("doctor", write_coco(Path("coco")))["picture"] == "samples.png"
    stored, fresh = (cli("doctor", source, "-o", "look.png") for source in ("tokens", scenes))
    assert (stored["frames"], stored["labels"]) == (fresh["frames"], fresh["labels"])
    assert stored["tokens"]["speed"] == "exact" and Path("calibration.png").read_bytes() == before
