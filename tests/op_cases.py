"""Calls mmcv's ops on fixed inputs. As a script under compiled mmcv, it records their results."""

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
    return results


if __name__ == "__main__":
    np.savez(sys.argv[1], **run_cases())
