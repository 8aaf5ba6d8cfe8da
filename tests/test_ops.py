import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import op_cases
import pytest
import torch
import torch.nn.functional as F
from helpers import write_coco
from torch.testing import assert_close

from vit_backbone.engine import ops

ROOT = Path(__file__).parents[1]
DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


def with_compiled_ops(python, folder, function):
    command = [python, op_cases.__file__, folder / "compiled.npz", function]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    return np.load(folder / "compiled.npz")


def test_every_kind_of_op_takes_bfloat16(classic_python, tmp_path):
    compiled = with_compiled_ops(classic_python, tmp_path, "bfloat16_errors")
    assert len(compiled) == 8
    for name, error in [*compiled.items(), *op_cases.bfloat16_errors().items()]:
        assert 0 < error < 0.02, name


def test_values_and_gradients_match_compiled_mmcv(classic_python, tmp_path):
    assert ops.active()
    compiled, ours = with_compiled_ops(classic_python, tmp_path, "run_cases"), op_cases.run_cases()
    assert set(compiled) == set(ours)
    for name, value in ours.items():
        np.testing.assert_allclose(value, compiled[name], atol=1e-4, rtol=1e-4, err_msg=name)


@pytest.mark.slow
def test_the_package_trains_on_compiled_ops_in_the_classic_stack(classic_python, tmp_path, tiny_weights):
    def run(*args):
        command = [classic_python, "-m", "vit_backbone", *map(str, args)]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        return done.stdout

    assert "compiled ops are in use" in run("doctor")
    run("swap", "bccd/faster-rcnn_r50.py", "-o", "vit.py", "--weights", tiny_weights)
    options = [
        "train_cfg.max_iters=2",
        "param_scheduler.1.begin=1",
        "model.train_cfg.rcnn.sampler.num=8",
        "model.test_cfg.rpn.max_per_img=8",
    ]
    data = write_coco(tmp_path / "coco", 1)
    assert "coco/bbox_mAP" in run(
        "train", "vit.py", "--data", data, "--amp", "bf16", "--cfg-options", *options
    )


def gradients(output, *inputs):
    return torch.autograd.grad(
        (output * torch.linspace(-1, 1, output.numel()).view_as(output).to(output)).sum(), inputs
    )


@pytest.mark.parametrize("device", DEVICES)
def test_focal_loss_matches_mmdets_formula(device):
    from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss, sigmoid_focal_loss

    logits = (4 * torch.randn(50, 5, device=device)).requires_grad_()
    target = torch.randint(6, (50,), device=device)
    ours = sigmoid_focal_loss(logits, target, gamma=1.5, alpha=0.3, reduction="none")
    formula = py_sigmoid_focal_loss(
        logits, F.one_hot(target, 6)[:, :5], gamma=1.5, alpha=0.3, reduction="none"
    )
    assert_close(ours, formula)
    assert_close(gradients(ours, logits), gradients(formula, logits))


@pytest.mark.parametrize("device", DEVICES)
def test_deformable_attention_matches_its_definition(device):
    from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction

    shapes, starts = torch.tensor([[3, 5], [2, 2]], device=device), torch.tensor([0, 15], device=device)
    value, at, weights = (
        torch.rand(shape, device=device, requires_grad=True)
        for shape in ((2, 19, 2, 4), (2, 6, 2, 2, 3, 2), (2, 6, 2, 2, 3))
    )
    ours = MultiScaleDeformableAttnFunction.apply(value, shapes, starts, at, weights, torch.tensor(64))
    expected = 0
    for level, ((h, w), start) in enumerate(zip(shapes.tolist(), starts.tolist())):
        # Bilinear sampling is a sum over all cells with a tent around the sampling point.
        tent_x, tent_y = (
            (1 - (at[:, :, :, level, :, i, None] * n - 0.5 - torch.arange(n, device=device)).abs()).relu()
            for i, n in enumerate((w, h))
        )
        cells = value[:, start : start + h * w].unflatten(1, (h, w))
        expected = expected + torch.einsum(
            "bqnp,bqnpy,bqnpx,byxnc->bqnc", weights[:, :, :, level], tent_y, tent_x, cells
        ).flatten(2)
    assert_close(ours, expected)
    assert_close(
        gradients(ours, value, at, weights), gradients(expected, value, at, weights), atol=1e-4, rtol=1e-4
    )


def test_masked_convolution_is_a_convolution_under_a_mask():
    from mmcv.ops import MaskedConv2d

    layer, x, mask = MaskedConv2d(3, 4, 3, padding=1), torch.randn(1, 3, 6, 9), torch.rand(1, 6, 9) > 0.5
    assert_close(layer(x, mask), layer(x) * mask)


def test_roi_align_without_boxes_and_through_torchvision(monkeypatch):
    from mmcv.ops import roi_align

    from vit_backbone.engine.ops import roi

    assert roi_align(torch.ones(1, 2, 4, 4), torch.zeros(0, 5), 3).shape == (0, 2, 3, 3)
    sparse = op_cases.run_cases()
    monkeypatch.setattr(roi, "_is_plain_cpu", lambda rois: False)  # the path that a GPU takes
    for name, value in op_cases.run_cases().items():
        np.testing.assert_allclose(value, sparse[name], atol=1e-4, err_msg=name)


def test_an_op_with_no_fallback_is_named():
    from mmcv.ops import box_iou_quadri

    with pytest.raises(NotImplementedError, match="'box_iou_quadri'"):
        box_iou_quadri(torch.ones(1, 8), torch.ones(1, 8))


def test_a_plain_import_patches_nothing():
    code = "import sys, vit_backbone; print({'mmengine', 'mmcv._ext', 'cv2', 'timm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_diverged_offset_gives_nan_and_no_crash():
    from mmcv.ops import deform_conv2d

    offset = torch.zeros(1, 18, 4, 4)
    offset[0, 3, 1, 2] = torch.nan
    out = deform_conv2d(torch.randn(1, 2, 6, 6), offset, torch.randn(2, 2, 3, 3))
    assert out.isnan().all(1).nonzero().tolist() == [[0, 1, 2]]
