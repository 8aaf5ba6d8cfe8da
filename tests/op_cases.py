"""Calls mmcv's ops on fixed inputs. As a script under compiled mmcv, it records their results."""

import contextlib
import sys

import numpy as np
import torch


def run_cases():
    from mmcv import ops

    rng = np.random.RandomState(0)
    results = {}

    def random(*shape):
        return torch.tensor(rng.randn(*shape), dtype=torch.float32, requires_grad=True)

    def record(name, output, *inputs):
        results[name] = output.detach().numpy()
        for index, gradient in enumerate(torch.autograd.grad(output, inputs, random(*output.shape).detach())):
            results[f"{name} gradient {index}"] = gradient.numpy()

    starts = rng.uniform(-10, 60, (80, 2))
    boxes = torch.tensor(np.hstack([starts, starts + rng.uniform(0, 45, (80, 2))]), dtype=torch.float32)
    scores = torch.tensor(rng.rand(80), dtype=torch.float32)
    for offset in (0, 1):
        results[f"nms {offset}"] = ops.nms(boxes, scores, 0.3, offset)[0].numpy()
        for method in ("naive", "linear", "gaussian"):
            dets, kept = ops.soft_nms(boxes, scores, 0.3, 0.5, 0.05, method, offset)
            results[f"soft_nms {method} {offset}"] = np.column_stack([dets, kept])
    groups = ops.nms_match(torch.cat([boxes, scores[:, None]], 1), 0.3)
    results["nms_match"] = np.concatenate([[*group.tolist(), -1] for group in groups])

    x = random(2, 4, 15, 19)
    rois = torch.cat([torch.arange(80.0)[:, None] % 2, boxes], 1)
    for ratio in (0, 2):
        for aligned in (True, False):
            record(
                f"roi_align {ratio} {aligned}", ops.roi_align(x, rois, (3, 5), 0.25, ratio, "avg", aligned), x
            )

    weight, bias, offsets, mask = random(6, 2, 3, 3), random(6), random(2, 36, 8, 10), random(2, 18, 8, 10)
    record("deform_conv", ops.deform_conv2d(x, offsets, weight, 2, 1, 1, 2, 2, False, 2), x, offsets, weight)
    inputs = (x, offsets, mask, weight, bias)
    record("modulated_deform_conv", ops.modulated_deform_conv2d(*inputs, 2, 1, 1, 2, 2), *inputs)
    inputs = (x, random(2, 36, 15, 19), random(2, 18, 15, 19), weight, bias)
    record("oversized offsets, as in DyHead", ops.modulated_deform_conv2d(*inputs, 2, 1, 1, 2, 2), *inputs)
    return results | three_dimensional_cases(rng)


def three_dimensional_cases(rng):
    """Where mmcv has no CPU kernel, the compiled side gets the same answer from one that it has."""
    from mmcv import ops

    compiled, results = hasattr(sys.modules["mmcv._ext"], "__file__"), {}
    boxes = torch.tensor(rng.uniform([-6, -6, -1, 0.5, 0.5, 1, -4], [6, 6, 0, 6, 3, 2, 4], (120, 7))).float()
    flat, scores = boxes[:, [0, 1, 3, 4, 6]], torch.tensor(rng.rand(120)).float()
    for mode in ("iou", "iof"):
        results[f"rotated {mode}"] = ops.box_iou_rotated(flat[:50], flat[50:], mode)
        results[f"aligned {mode}"] = ops.box_iou_rotated(flat[:60], flat[60:], mode, True, clockwise=False)
    for threshold in (0.01, 0.25, 0.5):
        results[f"nms_rotated {threshold}"] = ops.nms_rotated(flat, scores, threshold)[1]
    a, b = flat, flat + torch.tensor(rng.uniform(-0.4, 1.5, (120, 5))).float()
    if compiled:
        results["nms3d"] = results["nms_rotated 0.25"]
        results["nms3d_normal"] = ops.nms_rotated(flat * torch.tensor([1, 1, 1, 1, 0]), scores, 0.25)[1]
        results["differentiable iou"] = ops.box_iou_rotated(a, b, aligned=True)
        results["overlap"] = results["rotated iof"] * flat[:50, 2:3] * flat[:50, 3:4]
    else:
        results["nms3d"] = ops.nms3d(boxes, scores, 0.25)
        results["nms3d_normal"] = ops.nms3d_normal(boxes, scores, 0.25)
        results["differentiable iou"] = ops.diff_iou_rotated_2d(a[None], b[None])[0]
        results["overlap"] = ops.boxes_overlap_bev(boxes[:50], boxes[50:])

    points = torch.tensor(rng.uniform([-7, -7, -2], [7, 7, 2], (2, 400, 3))).float()
    in_boxes = ops.points_in_boxes_cpu if compiled else ops.points_in_boxes_all
    results["points in boxes"] = in_boxes(points, boxes.view(2, 60, 7))
    results["voxels"] = ops.Voxelization([0.4, 0.3, 0.5], [-6, -6, -1, 6, 6, 1.5], -1)(points[0])
    return {name: value.numpy() for name, value in results.items()}


def bfloat16_errors():
    """How far each op's output and gradient are from float32's, as `train --amp bf16` runs it."""
    from vit_backbone.engine.devices import BFloat16OptimWrapper  # isort: skip
    from mmcv import ops

    torch.manual_seed(0)
    corners = torch.tensor([[0, 1.0, 1, 9, 7], [0, 2, 1, 9, 7], [0, 8, 0, 11, 3]])
    turned = torch.tensor([[0, 6.0, 4, 5, 3, 0.5], [0, 6, 4, 5, 3, 0.25]])
    cases = {
        "deform_conv": ops.DeformConv2dPack(4, 4, 3, padding=1),
        "modulated_deform_conv": ops.ModulatedDeformConv2dPack(4, 4, 3, padding=1),
        "roi_align": lambda x: ops.roi_align(x, corners, 2),
        "nms": lambda x: ops.nms(corners[:, 1:], x.detach()[0, 0, 0, :3], 0.5)[0],
        "soft_nms": lambda x: ops.soft_nms(corners[:, 1:], x.detach()[0, 0, 0, :3].abs())[0],
        "box_iou_rotated": lambda x: ops.box_iou_rotated(turned[:, 1:].to(x), turned[:, 1:].to(x)),
    }
    if hasattr(sys.modules["mmcv._ext"], "__file__"):  # these have no fallback
        cases["roi_align_rotated"] = lambda x: ops.roi_align_rotated(x, turned, 2, 1.0)
        cases["psa_mask"] = ops.PSAMask("collect", (2, 2))
    stem, image, errors = torch.nn.Conv2d(3, 4, 1), torch.randn(1, 3, 8, 12), {}
    wrapper = BFloat16OptimWrapper(torch.optim.SGD(stem.parameters(), 0.1))

    def run(op, context):
        with context:
            output = op(stem(image)).float()
        if not output.requires_grad:
            return [output]
        return [output.detach(), *torch.autograd.grad(output.square().sum(), stem.weight)]

    for name, op in cases.items():
        pairs = zip(run(op, wrapper.optim_context(stem)), run(op, contextlib.nullcontext()), strict=True)
        errors[name] = max(float((found - wanted).norm() / wanted.norm()) for found, wanted in pairs)
    return errors


if __name__ == "__main__":
    np.savez(sys.argv[1], **globals()[sys.argv[2]]())
