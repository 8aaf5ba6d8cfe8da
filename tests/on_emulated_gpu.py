"""Measurements on an emulated GPU, as JSON. It changes torch for good, so this is its own process."""

import contextlib
import json
import runpy
import sys
from pathlib import Path

import emulated_gpu

try:
    emulated_gpu.install()
except emulated_gpu.Unsupported as reason:
    print(reason)
    sys.exit(emulated_gpu.EXIT_UNSUPPORTED)

import numpy as np
import torch
from helpers import (
    BEV,
    BEV_VARIANTS,
    CONFIGS,
    FEATURES,
    VIT,
    random_frame,
    small_vit,
    write_classes,
)
from mmengine.registry import MODELS

from vit_backbone import BEVCrossAttention, BEVGrid, MultiCameraEncoder
from vit_backbone.engine import running
from vit_backbone.engine.configs import load_config
from vit_backbone.openmmlab import ViTBackbone

results = {}


@contextlib.contextmanager
def counted(name):
    waits, launches = emulated_gpu.waits, emulated_gpu.launches
    waits.clear()
    launches.clear()
    yield
    results[name] = {"waits": sum(waits.values()), "launches": launches["all"], "where": dict(waits)}


def error(found, wanted):
    return float((found.detach().float().cpu() - wanted.detach().cpu()).norm() / wanted.detach().cpu().norm())


def bev_losses():
    frames, previous = ([random_frame(seed + shift, 6) for seed in range(4)] for shift in (0, 9))
    for name, fields in BEV_VARIANTS.items():
        model = MODELS.build(dict(type="BEVDetector", backbone=FEATURES, **BEV | fields))
        wanted = sum(model(frames, previous, "loss").values())
        model.cuda()
        for batch in (1, 4):
            with counted(f"{name} {batch}"):
                loss = sum(model(frames[:batch], previous[:batch], "loss").values())
                loss.backward()
        results[f"{name} error"] = error(loss, wanted)


def other_models():
    frames = [random_frame(seed, 6) for seed in range(4)]
    planner = MODELS.build(
        dict(type="WaypointPlanner", backbone=FEATURES, image_size=(40, 64), dim=16, pool=2)
    )
    planner.cuda()
    with counted("planner"):
        planner(frames, ["left"] * 4, [np.ones(3), None] * 2)

    frozen = dict(type="BEVDetector", backbone=FEATURES, freeze_backbone=True, feature_cache="cache")
    model = MODELS.build(frozen | BEV).cuda().train()
    model.encoder.encode_frames(frames)
    with counted("cached features"):
        model.train().encoder.encode_frames(frames)

    classifier = dict(type="ViTClassifier", classes=["a", "b"], image_size=(16, 16), pretrained=None, vit=VIT)
    classifier = MODELS.build(classifier).cuda()
    with counted("classifier"):
        classifier(
            **classifier.data_preprocessor(dict(image=frames[0].images[:2], label=[0, 1])), mode="loss"
        )

    backbone, images = (
        ViTBackbone(None, vit=VIT, out_channels=4, conv_branch=None).cuda(),
        torch.randn(4, 3, 64, 64),
    )
    images[1, :, 40:], images[2, :, :, 50:] = 0, 0
    images = images.cuda()
    with counted("padded batch"):
        backbone(images)

    encoder = MultiCameraEncoder(small_vit(), 16, cameras=(), rays=True).cuda()
    attention, frame = BEVCrossAttention(16, BEVGrid(8, 1)).cuda(), frames[0].resized((40, 64))
    k, e = (x.float().expand(4, -1, -1, -1).cuda() for x in (frame.rig.intrinsics, frame.rig.ego_from_camera))
    images, mask = torch.randn(4, 6, 3, 40, 64).cuda(), torch.ones(4, 6, dtype=torch.bool).triu().cuda()
    encoder(images, intrinsics=k, ego_from_camera=e)  # only the first call checks the range of the images
    with counted("plain tensors"):
        attention(encoder(images, mask=mask, intrinsics=k, ego_from_camera=e))


def resuming():
    write_classes(Path("classes"), 5)
    for name, steps, resume in (("fresh", 4, None), ("resumed", 8, "auto")):
        cfg = load_config(str(CONFIGS / "classifier.py"), [f"train_cfg.max_iters={steps}"])
        with counted(name):
            runner = running.train(cfg, "run", resume=resume)
    states = runner.optim_wrapper.optimizer.state.values()
    results["step counts"] = sorted({f"{state['step'].device.type} {int(state['step'])}" for state in states})


def deformable_attention():
    from mmcv.ops import MultiScaleDeformableAttention

    layer = MultiScaleDeformableAttention(16, 2, 2, 2, dropout=0, batch_first=True)
    shapes, starts, query = torch.tensor([[6, 150], [3, 75]]), torch.tensor([0, 900]), torch.randn(2, 30, 16)
    inputs = dict(query=query, value=torch.randn(2, 1125, 16), identity=0 * query, spatial_shapes=shapes)
    inputs |= dict(level_start_index=starts, reference_points=torch.rand(2, 30, 2, 2))
    wanted, inputs = layer(**inputs), {name: x.cuda() for name, x in inputs.items()}
    layer.cuda()
    with counted("deformable attention"), torch.autocast("cuda", torch.bfloat16):
        found = layer(**inputs)
        found.sum().backward()
    results["deformable attention error"] = error(found, wanted)


def deformable_convolutions():
    from mmcv.ops import DeformConv2dPack, ModulatedDeformConv2dPack

    for kind in (DeformConv2dPack, ModulatedDeformConv2dPack):
        layer, x = kind(4, 4, 3, padding=1), torch.randn(2, 4, 6, 300)
        torch.nn.init.constant_(layer.conv_offset.bias, 0.25)
        wanted = layer(x)
        wanted.square().sum().backward()
        gradient = layer.weight.grad
        layer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            found = layer.cuda()(x.cuda())
        found.square().sum().backward()
        results[f"{kind.__name__} error"] = max(error(found, wanted), error(layer.weight.grad, gradient))


if __name__ == "__main__":
    if sys.argv[1].endswith(".py"):
        sys.argv.pop(0)
        runpy.run_path(sys.argv[0], run_name="__main__")
    torch.manual_seed(0)
    for measure in (bev_losses, other_models, resuming, deformable_attention, deformable_convolutions):
        measure()
    results["float64"] = dict(emulated_gpu.float64_sources)
    Path(sys.argv[1]).write_text(json.dumps(results))
