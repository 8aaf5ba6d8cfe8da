import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from helpers import (
    ATTENTION,
    CENTRES,
    LENSES,
    LIFT_SPLAT,
    QUERIES,
    random_frame,
    scramble,
    small_bev,
    small_vit,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from vit_backbone import CameraRig, InputError, load_frame
from vit_backbone.formats import onnx as export
from vit_backbone.formats.onnx.byte_resize import resize_bytes
from vit_backbone.formats.onnx.tensorrt import obstacles
from vit_backbone.tensors import capturing, resize_smoothly


@pytest.mark.parametrize(
    "fields", [{"position_resize": "antialias"}, {"positions": "rotary", "registers": 2}]
)
def test_the_backbone_takes_any_size(fields, cli):
    vit = small_vit(**fields)
    vit.save_pretrained("vit")
    report = cli("export", "--weights", "vit")
    assert (
        report["inputs"] == {"images": ["batch", 3, "height", "width"]} and not report["tensorrt_obstacles"]
    )
    session, images = onnxruntime.InferenceSession("model.onnx"), torch.randn(2, 3, 61, 19)
    assert json.loads(session.get_modelmeta().custom_metadata_map["mean"]) == list(vit.mean)
    patches, _ = session.run(None, {"images": images.numpy()})
    np.testing.assert_allclose(patches, vit(images).patches.detach().view(2, 8, 3, 32), atol=1e-4)


@pytest.mark.parametrize("calibration_input", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        dict(view=LIFT_SPLAT, head=QUERIES),
        dict(view=ATTENTION | dict(temporal=True, layers=1), x_range=(-4, 9)),
    ],
)
@pytest.mark.slow
def test_a_bev_model_goes_from_raw_images_to_boxes(fields, calibration_input, tmp_path):
    model = scramble(small_bev(small_vit(depth=1), classes=("a", "b"), image_size=(32, 48), **fields))
    for name, bias in model.heads[0].state_dict().items():
        if name.endswith("classify.bias"):
            bias += 2  # an untrained head's scores are at the lowest that `detect` reports
    before = random_frame(0, 2)
    if calibration_input:
        with pytest.raises(InputError, match="pinhole"):
            export.export_bev(model, before, tmp_path / "bev.onnx", calibration_input)
        rig = before.rig
        before = replace(before, rig=CameraRig(rig.names, rig.intrinsics, rig.ego_from_camera, rig.sizes))
    report = export.export_bev(model, before, tmp_path / "bev.onnx", calibration_input)
    assert not report["tensorrt_obstacles"]
    session = onnxruntime.InferenceSession(tmp_path / "bev.onnx")

    def run(frame, **more):
        feed = {name: image.numpy() for name, image in zip(frame.rig.names, frame.images)} | more
        if calibration_input:
            feed |= {
                key: getattr(frame.rig, key).float().numpy() for key in ("intrinsics", "ego_from_camera")
            }
        return dict(zip([port.name for port in session.get_outputs()], session.run(None, feed)))

    motion = np.eye(4)
    motion[0, 3] = 2
    tilt = np.eye(4)
    tilt[:3, :3] = Rotation.from_euler("yz", [0.15, 0.5]).as_matrix()  # which also moves the images' crop
    rig = before.rig.moved(tilt) if calibration_input else before.rig
    frame = type(before)(tuple(255 - image for image in before.images), rig, world_from_ego=motion, scene="a")
    more = {}
    if model.temporal:
        more = {"last_memory": np.zeros((16, 16, 13), "f"), "last_from_now": motion.astype("f")}
        more["last_memory"] = run(before, **more)["memory"]
    found, wanted = run(frame, **more), model.detect([frame], [before])[0].boxes
    np.testing.assert_allclose(found["scores"][:3], wanted.scores[:3], rtol=1e-3)
    assert np.abs(found["boxes"][:, :6] - wanted.values[0, :6]).max(1).min() < 0.01


@pytest.mark.parametrize("calibration_input", [False, True])
@pytest.mark.slow
def test_an_object_model_goes_from_raw_images_to_boxes(calibration_input, tmp_path):
    torch.manual_seed(0)
    model = small_bev(
        small_vit(depth=1), classes=("a", "b"), view=None, head=dict(type="ImageHead", layers=1)
    ).eval()
    torch.nn.init.normal_(model.heads[0].cells.output.weight[:2], std=1)
    torch.nn.init.normal_(model.heads[0].refiner.correction.weight, std=0.05)
    frame = random_frame(0, 2)
    rig = CameraRig(frame.rig.names, frame.rig.intrinsics, frame.rig.ego_from_camera, frame.rig.sizes)
    frame = replace(frame, rig=rig) if calibration_input else frame  # which has distorted lenses
    assert not export.export_bev(model, frame, tmp_path / "bev.onnx", calibration_input)["tensorrt_obstacles"]
    feed = {name: image.numpy() for name, image in zip(rig.names, frame.images)}
    if calibration_input:
        feed |= {key: getattr(rig, key).float().numpy() for key in ("intrinsics", "ego_from_camera")}
    boxes, _, scores = onnxruntime.InferenceSession(tmp_path / "bev.onnx").run(None, feed)
    wanted = model.detect([frame])[0].boxes
    np.testing.assert_allclose(scores[:3], wanted.scores[:3], rtol=1e-3)
    assert boxes.shape[1] == 7 and np.abs(boxes[:, :6] - wanted.values[0, :6]).max(1).min() < 0.01


@pytest.mark.slow
def test_the_shipped_head_gives_predicts_boxes_on_a_real_frame(data, cli):
    """Two of the frame's cameras, with calibrations that state a distorted lens and a fisheye."""
    real = load_frame(data / "nuscenes-sample")
    cameras = {}
    for name, lens in (("CAM_FRONT", LENSES[1]), ("CAM_BACK", LENSES[2])):
        index = real.rig.names.index(name)
        Image.fromarray(real.images[index].permute(1, 2, 0).numpy()).save(f"{name}.bmp")
        cameras[name] = {
            "images": [f"{name}.bmp"],
            "intrinsics": real.rig.intrinsics[index].tolist(),
            "ego_from_camera": real.rig.ego_from_camera[index].tolist(),
            "distortion": {"model": lens.model, "coefficients": list(lens.coefficients)},
        }
    Path("rig.json").write_text(json.dumps({"version": 3, "cameras": cameras}))
    head = ["rig.json", "--checkpoint", Path(__file__).parents[1] / "heads/real_vit-s.safetensors"]
    predicted, report = cli("predict", *head, "--speed", "exact"), cli("export", *head)
    assert report["boxes"] == 20 and not report["tensorrt_obstacles"]
    session = onnxruntime.InferenceSession("model.onnx")
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert about["notice"] == predicted["notice"] and "commercial" in about["notice"]
    feed = {name: real.images[real.rig.names.index(name)].numpy() for name in cameras}
    boxes, labels, scores = session.run(["boxes", "labels", "scores"], feed)
    wanted, kept = predicted["frames"][0]["boxes"], scores >= 0.3
    assert len(wanted) > 3 and [about["classes"][x] for x in labels[kept]] == [x["label"] for x in wanted]
    rows = [[*x["centre"], x["length"], x["width"], x["height"], x["yaw"]] for x in wanted]
    np.testing.assert_allclose(boxes[kept, :7], rows, atol=0.005)


@pytest.mark.slow
def test_a_bev_graph_that_prepares_images_otherwise_than_predict_is_not_kept(tmp_path, monkeypatch):
    model = scramble(small_bev(small_vit(depth=1), view=LIFT_SPLAT, head=CENTRES))
    monkeypatch.setattr(export.bev, "resize_bytes", lambda *args: 255 - resize_bytes(*args))
    with pytest.raises(InputError, match="was not written.*boxes.*predict's"):
        export.export_bev(model, random_frame(0, 1), tmp_path / "bev.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_file_that_disagrees_is_not_kept(tmp_path, monkeypatch):
    target = tmp_path / "model.onnx"
    target.write_text("the last good one")
    real = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *args: [x + 0.1 for x in real(*args)])
    with pytest.raises(InputError, match="was not written.*patches"):
        export.export_backbone(small_vit(depth=1), target)
    assert list(tmp_path.iterdir()) == [target] and target.read_text() == "the last good one"


@pytest.mark.slow
def test_a_swapped_detector_takes_padded_batches_of_any_size(cli, tiny_weights):
    from mmengine.registry import MODELS, init_default_scope

    from vit_backbone.engine.configs import load_config

    cli("swap", "coco/retinanet_r50.py", "-o", "vit.py", "--weights", tiny_weights)
    init_default_scope("mmdet")
    model = MODELS.build(load_config("vit.py").model)
    model.backbone(torch.randn(1, 3, 96, 96))  # so that its levels have statistics
    torch.save({"state_dict": model.eval().state_dict()}, "trained.pth")
    report = cli("export", "--config", "vit.py", "--checkpoint", "trained.pth", "--maps")
    assert (
        report["inputs"] == {"images": ["batch", 3, "height", "width"]} and not report["tensorrt_obstacles"]
    )
    images = torch.randn(2, 3, 96, 224)
    images[0, :, 50:], images[1, :, :, 130:] = 0, 0
    maps = onnxruntime.InferenceSession("model.onnx").run(None, {"images": images.numpy()})
    for found, wanted in zip(maps, model.extract_feat(images), strict=True):
        np.testing.assert_allclose(found, wanted.detach(), atol=1e-3)


@given(*[st.integers(2, 60)] * 4)
def test_a_graphs_resize_is_torchs_antialiased_one(height, width, rows, columns):
    images = torch.rand(1, 2, height, width)
    with capturing():
        found = resize_smoothly(images, (rows, columns))
    torch.testing.assert_close(found, F.interpolate(images, (rows, columns), mode="bilinear", antialias=True))


@given(*[st.integers(2, 300)] * 2, *[st.integers(2, 60)] * 2)
def test_a_graph_resizes_bytes_as_a_frame_does(height, width, rows, columns):
    image = torch.randint(256, (3, height, width), dtype=torch.uint8)
    assert resize_bytes(image, (rows, columns)).equal(resize_smoothly(image[None], (rows, columns))[0].int())


def test_what_tensorrt_lacks_is_named():
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["" : 20]>
        bad (float[1, 1, 4, 4, 4] volume, float[1, 2, 2, 2, 3] grid, float[1, 1, 4, 4] image, int64[4] size)
            => (float[1, 1, 2, 2, 2] a, float[1, 1, 2, 2] b, float[1, 1] c) {
            a = GridSample(volume, grid)
            b = Resize<mode = "linear", antialias = 1>(image, , , size)
            c = Det(image)
        }"""
    )
    assert obstacles(model) == [
        "Det is not supported",
        "GridSample in more than 4 dimensions",
        "Resize with antialias=1",
    ]
