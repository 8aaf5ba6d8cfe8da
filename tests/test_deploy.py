"""A swapped detector after training: as one ONNX file, in mmdet's own tools, and in TensorBoard."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import write_coco
from hypothesis import given
from hypothesis import strategies as st
from mmengine.registry import MODELS, init_default_scope
from PIL import Image
from test_docs import blocks

from vit_backbone import config_path, load_model
from vit_backbone.datasets.images import read_image
from vit_backbone.engine.configs import kind, walk
from vit_backbone.engine.deploy.agreement import compare_with_predict
from vit_backbone.engine.deploy.pixels import resize_as_opencv

CLASSES = ["fish", "crab", "海星"]
TRAINED = ["--config", "small.py", "--checkpoint", "small.pth"]
SMALLER = dict(num_classes=3, num_layers=1, stacked_convs=1, num_queries=20, max_per_img=20, nms_pre=200)
SMALLER |= dict(fc_out_channels=32, feedforward_channels=32)


@pytest.fixture
def detector(cli, swapped, data):
    """Writes photo.jpg, and a small untrained swap of a config whose scores differ from box to box."""
    photo = Image.open(sorted((data / "aquarium/valid/images").iterdir())[0])
    photo.resize((150, 110)).save("photo.jpg")

    def write(name, extra=None):
        cfg = swapped(name, extra)
        for _, node in walk(cfg.model):
            node.update({key: value for key, value in SMALLER.items() if key in node})
        for _, step in walk(cfg.test_dataloader):
            if kind(step) in ("Resize", "Pad"):
                step.update({key: (128, 128) for key in ("scale", "size") if key in step})
        cfg.model.backbone.conv_branch = dict(pretrained=None)
        cfg.dump("small.py")
        init_default_scope("mmdet")
        model = MODELS.build(cfg.model)  # without init_weights, whose scores are all alike and near 0
        with torch.no_grad():
            if hasattr(model, "level_embed"):  # DINO leaves it as raw memory, which may hold NaN
                model.level_embed.normal_()
            model.extract_feat(torch.randn(2, 3, 96, 96))  # so that its levels have statistics
        meta = {"dataset_meta": {"classes": CLASSES}}
        torch.save({"state_dict": model.state_dict(), "meta": meta}, "small.pth")

    return write


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "compare/faster-rcnn_r50.py",
        "mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py",
        "compare/dino_r50.py",
    ],
)
def test_the_file_gives_predicts_boxes_on_another_photograph(name, detector, cli, data, monkeypatch):
    detector(name)
    convert, programs = torch.onnx.export, []

    def convert_once(*args, **kwargs):
        programs[:] = programs or [convert(*args, **kwargs)]
        return programs[0]

    monkeypatch.setattr(torch.onnx, "export", convert_once)
    report = cli("export", "photo.jpg", *TRAINED)
    assert report["inputs"] == {"image": [3, 110, 150]} and not report["tensorrt_obstacles"]
    assert report["boxes"] == 40
    Image.open(sorted((data / "aquarium/valid/images").iterdir())[5]).resize((150, 110)).save("other.png")
    wanted = cli("predict", "other.png", *TRAINED, "--threshold", 0)["images"][0]["boxes"]
    session = onnxruntime.InferenceSession("model.onnx")
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert about["classes"] == CLASSES and about["image_size"] == [110, 150] and "RGB" in about["input"]
    boxes, labels, scores = session.run(None, {"image": read_image("other.png").transpose(2, 0, 1)})
    np.testing.assert_allclose(scores, [x["score"] for x in wanted], atol=1e-4)
    for item in wanted[:10]:
        assert np.abs(boxes[labels == CLASSES.index(item["label"])] - item["box"]).max(1).min() < 0.05

    # The same graph, beside weights that have changed since, must not pass.
    checkpoint = torch.load("small.pth")
    for key, value in checkpoint["state_dict"].items():
        if key.startswith("neck."):
            value.copy_(value.flip(0))
    torch.save(checkpoint, "small.pth")
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    message = cli("export", "photo.jpg", *TRAINED, fails=True)
    assert "was not written" in message and "--maps" in message
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


@pytest.mark.parametrize(
    "rows, agrees",
    [
        (lambda rows: rows[::-1], True),
        (lambda rows: rows[:-1], True),  # the weakest box, which a tie can cost
        (lambda rows: np.r_[rows, np.zeros((5, 6))], True),
        (lambda rows: rows[1:], False),
        (lambda rows: np.r_[rows, rows[:1]], False),
        (lambda rows: rows * 0, False),
        (lambda rows: rows * np.nan, False),
        (lambda rows: rows + [1, 0, 0, 0, 0, 0], False),
        (lambda rows: rows + [0, 0, 0, 0, 1, 0], False),
        (lambda rows: rows + [0, 0, 0, 0, 0, 0.01], False),
    ],
)
def test_what_counts_as_predicts_boxes(rows, agrees):
    wanted = np.array([[x, 0, x + 9, 9, 0, 0.06 if x else 0.9] for x in range(30)])

    class Detector:
        classes = CLASSES

        def __call__(self, rgb, threshold):
            return [{"box": row[:4], "label": "fish", "score": row[5]} for row in wanted]

    class Session:
        def run(self, names, feed):
            return rows(wanted)[:, :4], *rows(wanted)[:, 4:].T

    assert (compare_with_predict(Session(), Detector(), np.zeros((50, 100, 3))).share >= 0.95) == agrees


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, extra, cause",
    [
        (
            "compare/retinanet_r50.py",
            "model = dict(test_cfg=dict(score_thr=1))",
            "finds nothing in photo.jpg",
        ),
        ("compare/retinanet_r50.py", "model = dict(test_cfg=dict(nms=dict(type='soft_nms')))", "no soft_nms"),
        ("mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", None, "masks are not exported"),
    ],
)
def test_what_cannot_be_exported_whole_names_the_way_out(name, extra, cause, detector, cli):
    detector(config_path(name), extra)
    message = cli("export", "photo.jpg", *TRAINED, fails=True)
    assert cause in message and "--maps" in message and not Path("model.onnx").exists()
    assert "export IMAGE" in cli("export", *TRAINED, fails=True)  # its test data is not here


@given(*[st.integers(2, 200)] * 4)
def test_a_graph_resizes_as_mmdets_pipeline_does(height, width, rows, columns):
    image = torch.randint(256, (3, height, width), dtype=torch.uint8)
    wanted = cv2.resize(image.permute(1, 2, 0).numpy(), (columns, rows))
    np.testing.assert_array_equal(resize_as_opencv(image, rows, columns).permute(1, 2, 0), wanted)


@pytest.mark.slow
def test_a_swapped_run_in_mmdets_own_tools_and_tensorboard(detector, cli, tmp_path):
    """The docs' snippet runs in a new process, and after the dataset has gone, as on another machine."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    page = "docs/reference/deploying.md"
    detector("compare/faster-rcnn_r50.py")
    settings, snippet = (
        next(x for x in blocks(page, "python") if word in x) for word in ("Tensorb", "init_det")
    )
    Path("vit.py").write_text(f"_base_ = 'small.py'\n{settings}")
    short = ["train_cfg.max_iters=2", "default_hooks.logger.interval=1", "param_scheduler=None"]
    short += ["train_dataloader.dataset.pipeline.2.scale=(96,96)"]
    short += ["visualizer.name=own"]  # mmengine would reuse an earlier test's of the same name
    cli(
        "train",
        "vit.py",
        "--data",
        write_coco(tmp_path / "coco", 2),
        "--work-dir",
        "runs/vit",
        "--cfg-options",
        *short,
    )
    events = EventAccumulator(str(next(Path("runs/vit").glob("*/vis_data")))).Reload()
    assert [event.step for event in events.Scalars("loss")] == [1, 2]

    shutil.rmtree("coco")
    save = "\nimport json\njson.dump([found.bboxes.tolist(), predictions['bboxes']], open('boxes.json', 'w'))"
    subprocess.run([sys.executable, "-c", snippet.replace("iter_400", "iter_2") + save], check=True)
    shutil.copytree("runs/vit", "copy")
    for mistake in ("copy", "copy/last_checkpoint"):
        message = cli("predict", "photo.jpg", "--config", "copy/vit.py", "--checkpoint", mistake, fails=True)
        assert "such as copy/iter_2.pth" in message
    wanted = load_model("runs/vit/iter_2.pth", "runs/vit/vit.py")(read_image("photo.jpg"), threshold=0)
    assert len(wanted) == 20 and Path("drawn/vis/photo.jpg").is_file()
    for boxes in json.loads(Path("boxes.json").read_text()):
        np.testing.assert_allclose(boxes, [x["box"] for x in wanted], atol=0.01)
