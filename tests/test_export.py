import json

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import random_frame, scramble, small_vit

from vit_backbone import InputError
from vit_backbone.bev.model import BEVModel
from vit_backbone.bev.spec import BEVSpec
from vit_backbone.jobs import export
from vit_backbone.multicam.backbones import ViTFeatures


@pytest.mark.parametrize(
    "fields", [{"position_resize": "antialias"}, {"positions": "rotary", "registers": 2}]
)
def test_the_backbone_takes_any_size(fields, cli):
    vit = small_vit(**fields)
    vit.save_pretrained("vit")
    assert cli("export", "--weights", "vit")["inputs"] == {"images": ["batch", 3, "height", "width"]}
    session, images = onnxruntime.InferenceSession("model.onnx"), torch.randn(2, 3, 61, 19)
    assert json.loads(session.get_modelmeta().custom_metadata_map["mean"]) == list(vit.mean)
    patches, _ = session.run(None, {"images": images.numpy()})
    np.testing.assert_allclose(patches, vit(images).patches.detach().view(2, 8, 3, 32), atol=1e-4)


@pytest.mark.parametrize(
    "fields", [{"view": "lift_splat", "head": "query"}, {"temporal": True, "segmentation": True}]
)
def test_a_bev_model_goes_from_raw_images_to_boxes(fields, tmp_path):
    small = dict(image_size=(32, 48), token_dim=16, dim=16, reach=8, cell=1, depth_bins=8, layers=1, heads=2)
    model = scramble(BEVModel(ViTFeatures(small_vit()), BEVSpec(("a", "b"), queries=20, **small, **fields)))
    before = random_frame(0, 2)
    export.export_bev(model, before, tmp_path / "bev.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "bev.onnx")

    def run(frame, **more):
        feed = {name: image.numpy() for name, image in zip(frame.rig.names, frame.images)} | more
        return dict(zip([port.name for port in session.get_outputs()], session.run(None, feed)))

    motion = np.eye(4)
    motion[0, 3] = 2
    frame = type(before)(
        tuple(255 - image for image in before.images), before.rig, world_from_ego=motion, scene="a"
    )
    more = {}
    if model.spec.temporal:
        more = {"last_memory": np.zeros((16, 16, 16), "f"), "last_from_now": motion.astype("f")}
        more["last_memory"] = run(before, **more)["memory"]
    found, wanted = run(frame, **more), model.detect([frame], [before])[0].boxes
    # torch rounds the resized images to whole numbers, and the file does not.
    np.testing.assert_allclose(found["scores"][:5], wanted.scores[:5], rtol=0.03)
    assert np.abs(found["boxes"][:, :6] - wanted.values[0, :6]).max(1).min() < 0.05


def test_a_file_that_disagrees_is_not_kept(tmp_path, monkeypatch):
    target = tmp_path / "model.onnx"
    target.write_text("the last good one")
    real = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *args: [x + 0.1 for x in real(*args)])
    with pytest.raises(InputError, match="was not written.*patches"):
        export.export_backbone(small_vit(depth=1), target)
    assert list(tmp_path.iterdir()) == [target] and target.read_text() == "the last good one"
