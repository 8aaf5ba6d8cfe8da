"""What `predict` finds, skips, draws and writes, and `test --tta`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import write_coco
from PIL import Image
from test_detectors import small_config

from vit_backbone.datasets.images import read_image
from vit_backbone.engine import configs, running
from vit_backbone.formats.heads import DEMO_HEAD
from vit_backbone.viz import lettering
from vit_backbone.viz.canvas import BACKGROUND, colour_of, draw_boxes_2d


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_weights):
    """A Mask R-CNN's work folder, beside its data."""
    folder = tmp_path_factory.mktemp("masks")
    cfg = configs.load_config(str(small_config("mask", tiny_weights, folder)))
    for name in ("val", "test"):
        cfg[f"{name}_dataloader"].dataset.pipeline[2].keep_ratio = True
    for _, node in configs.walk(cfg.model):  # narrow, to be quick
        node.update({key: 8 for key in node if key.endswith("channels") and node[key] in (256, 1024)})
    cfg.model.test_cfg.rcnn.mask_thr_binary, cfg.randomness = 0.01, {"seed": 0}
    running.train(cfg, str(folder / "run"), str(write_coco(folder / "coco", 2)))
    return folder / "run"


def test_a_folder_with_subfolders_bad_images_and_earlier_outputs(cli, run):
    from pycocotools.mask import decode

    trained = ["--config", run / "small.py", "--checkpoint", run / "epoch_1.pth", "--threshold", 0]
    for day in ("a", "b"):
        Path("photos", day).mkdir(parents=True)
    assert "hold no images" in cli("predict", "photos", *trained, fails=True)
    Image.new("RGB", (3000, 2)).save("photos/a/0 thin.png")
    assert "0 thin.png, which is 3000x2" in cli("predict", "photos", *trained, fails=True)
    for day in ("a", "b"):
        shutil.copy(run.parent / "coco/val2017/0.png", f"photos/{day}/1.png")
    for _ in range(2):
        result = cli("predict", "photos", *trained, "-o", "photos/out")
        assert [row["image"] for row in result["images"]] == ["photos/a/1.png", "photos/b/1.png"]
        assert len(result["skipped"]) == 1 and "0 thin.png" in result["skipped"][0]
    assert read_image("photos/out/b/1.png.boxes.jpg").shape == (96, 128, 3)
    box = json.loads(Path("photos/out/predictions.json").read_text())["images"][0]["boxes"][0]
    rows, columns = decode(box["segmentation"]).nonzero()
    assert box["segmentation"]["size"] == [96, 128]
    np.testing.assert_allclose([columns.min(), rows.min(), columns.max(), rows.max()], box["box"], atol=4)


def test_tta_finds_the_mirrored_objects_in_a_mirrored_image(cli, run):
    """Both runs see the same two views, so their results are each other's mirror image."""
    from pycocotools.mask import decode

    shutil.copytree(run.parent / "coco", "mirrored")
    for path in Path("mirrored/val2017").iterdir():
        Image.fromarray(read_image(path)[:, ::-1]).save(path)
    found = []
    for data in (run.parent / "coco", "mirrored"):
        options = ["--data", data, "--cfg-options", "test_evaluator.outfile_prefix=out"]
        assert "coco/segm_mAP" in cli("test", run / "small.py", run / "epoch_1.pth", "--tta", *options)
        rows = json.loads(Path("out.segm.json").read_text())
        found.append(np.stack([decode(row["segmentation"]) for row in rows if row["image_id"] == 0]))
    assert found[0].any() and np.array_equal(found[0], found[1][..., ::-1])


def test_tta_takes_the_configs_own_views(cli, run):
    cfg = configs.load_config(str(run / "small.py"))
    own = configs.load_config("mmdet::retinanet/retinanet_r50_fpn_1x_coco.py")
    cfg.tta_model, cfg.tta_pipeline = own.tta_model, own.tta_pipeline
    cfg.tta_model.tta_cfg.max_per_img = 3
    cfg.tta_pipeline[1].transforms[0] = [
        dict(type="Resize", scale=(side, side), keep_ratio=True) for side in (64, 96)
    ]
    cfg.test_evaluator.outfile_prefix = "out"
    running.test(cfg, str(run / "epoch_1.pth"), "scores", tta=True)
    assert len(json.loads(Path("out.bbox.json").read_text())) == 2 * 3
    assert "for 2D detectors" in cli("test", "classification/folder_vit-s.py", "a.pth", "--tta", fails=True)


def test_a_mask_is_tinted():
    from pycocotools.mask import encode

    mask = np.zeros((90, 60), np.uint8, order="F")
    mask[40:80, 10:30] = 1
    found = {"label": "cat", "score": 1, "box": [5, 30, 55, 85], "segmentation": encode(mask)}
    picture = draw_boxes_2d(np.zeros((90, 60, 3), np.uint8), [found])
    assert list(picture[60, 20]) == [value // 2 for value in colour_of("cat")] and not picture[60, 42].any()


@pytest.mark.parametrize("letters", ["细胞", "ねこ", "고양", "γα", "кш", "قط", "חת", "बल", "แม", "ድመ"])
def test_each_letter_of_a_script_has_its_own_shape(letters):
    """A missing letter would be drawn as the same question mark or empty box as any other."""
    shapes = [lettering.render(text) for text in (*letters, "?")]
    assert all(shape.any() for shape in shapes) and len({shape.tobytes() for shape in shapes}) == 3


def test_a_head_file_needs_no_config(cli, scenes):
    result = cli("predict", scenes, "--frame", 0, "--checkpoint", DEMO_HEAD)
    assert result["frames"][0]["boxes"] and result["notice"] == ""
    Path("cut.safetensors").write_bytes(DEMO_HEAD.read_bytes()[:999])
    assert "is cut off" in cli("predict", scenes, "--checkpoint", "cut.safetensors", fails=True)


def test_every_class_name_can_be_read_on_its_dark_label():
    def luminance(colour):  # as WCAG defines it
        share = np.array(colour) / 255
        linear = np.where(share <= 0.04045, share / 12.92, ((share + 0.055) / 1.055) ** 2.4)
        return linear @ [0.2126, 0.7152, 0.0722]

    darkest = min(luminance(colour_of(f"class {number}")) for number in range(3000))
    assert (darkest + 0.05) / (luminance(BACKGROUND) + 0.05) >= 4.5
