"""Fixed inputs through every kind of model. As a script under a release, it stores that release's results."""

import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from helpers import random_frame
from mmengine.registry import MODELS
from safetensors.torch import save_file

import vit_backbone as vb
from vit_backbone.geometry.poses import yaw_pose
from vit_backbone.openmmlab import ViTBackbone

VIT = dict(width=16, depth=4, heads=2, mlp_width=32, patch=8, grid=(3, 5))
FEATURES = dict(type="ViTFeatures", pretrained=None, vit=VIT, blocks=(1, -1))
VARIANTS = {
    "plain": {},
    "registers": dict(registers=2, layer_scale=True, activation="swiglu", position_resize="offset"),
    "rotary": dict(positions="rotary", cls_token=False, input_norm=True),
    "windows": dict(window=2, global_blocks=(3,), positions="relative"),
    "axial": dict(axial=True, positions="sincos", positions_at="shared"),
    "tables": dict(positions="learned_2d", positions_at="blocks", position_resize="antialias"),
    "hybrid": dict(stem="resnet18"),
}
BEV = dict(classes=["car"], image_size=(40, 64), token_dim=16, dim=16, reach=8, cell=1, depth_bins=8)
BEV_VARIANTS = {
    "lift_splat": dict(view="lift_splat", segmentation=True),
    "temporal": dict(temporal=True, layers=2, heads=2, head="query", queries=20),
    "unguided": dict(depth_guided=False, layers=1, heads=2, cell=0.5),
}


def noise(name, *shape):
    return torch.from_numpy(np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape)).float()


def filled(model):
    """Weights that depend on their names alone, and so not on the order in which layers are built."""
    for name, parameter in model.named_parameters():
        values = noise(name, *parameter.shape) / parameter[0].numel() ** 0.5
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        parameter.data = 0.5 * values if parameter.ndim > 1 else is_gain + 0.1 * values
    return model.eval()


def mixed_frames():
    """Rigs of different counts, sizes and lenses, with only the boxes that are well in view."""
    frames = []
    for frame in (random_frame(0, 5), random_frame(1, 1), random_frame(2, 3)):
        seen = frame.rig.project(frame.boxes[:, :3])[1].any(0).numpy()
        frames.append(replace(frame, annotations=frame.annotations[seen]))
    return frames


def vits():
    for name, fields in VARIANTS.items():
        vit, images = filled(vb.ViT(vb.ViTSpec(**VIT | fields))), noise("images", 2, 2, 3, 30, 41)
        mask = torch.tensor([[True, True], [True, False]])
        out = vit(images, (1,), extra=noise("extra", 2, 2, 16), extra_block=1, extra_mask=mask)
        yield name, torch.cat([out.patches, out.hidden[0], out.extra, out.pooled[:, :, None]], 2)
        yield f"{name} attention", vit.attention(images[0, :1], (2,))[0]


def speeds():
    vit = vb.ViT.from_pretrained()
    images = torch.nn.functional.interpolate(noise("blots", 2, 3, 9, 14), (336, 602), mode="bicubic")
    for vit.speed, side in (("exact", 140), (0.5, 140), (130, 140), ("fast", 602)):
        patches = vit(images[None, : 1 if side > 140 else 2, :, :side, :side]).patches.flatten(0, 2)
        yield str(vit.speed), patches[:: len(patches) // 24].half()


def backbones():
    images = noise("padded", 2, 3, 96, 96)
    images[0, :, 70:], images[1, :, :, 45:] = 0, 0
    options = {"default": {}, "fine": dict(token_stride=8, refine=True), "coarse": dict(token_stride=32)}
    for name, own in options.items():
        backbone = filled(ViTBackbone(None, vit=VIT | dict(patch=14), out_channels=3, **own))
        yield name, torch.cat([level.flatten(2) for level in backbone(images)], 2)


def bev_models():
    frames = mixed_frames()
    previous = [replace(random_frame(5, 2), world_from_ego=yaw_pose(-1.3, 0.2, 0.1)), None, frames[1]]
    for name, fields in BEV_VARIANTS.items():
        model = filled(MODELS.build(dict(type="BEVDetector", backbone=FEATURES, **BEV | fields)))
        yield name, model(frames, previous)[:, :3]
        yield from ((f"{name} {key}", loss) for key, loss in model(frames, previous, "loss").items())
        found = [own["prediction"].boxes for own in model(frames, previous, "predict")]
        yield f"{name} boxes", torch.tensor(np.array([np.c_[b.values, b.scores][:2] for b in found])).float()


def fusion():
    vit = vb.ViT(vb.ViTSpec(**VIT))
    encoder = filled(vb.MultiCameraEncoder(vit, 8, cameras=[f"cam{i}" for i in range(5)], rays=True))
    cameras = encoder.encode_frames(mixed_frames())
    yield "camera tokens", cameras.tokens + cameras.mask[..., None]
    yield "a map", cameras.maps[2][1]
    for reducer in (vb.TokenPooling(3), vb.TokenShuffle(2), vb.TokenResampler(8, 4), vb.BEVTokens(8, 8, 2)):
        yield type(reducer).__name__, torch.cat(list(filled(reducer)(cameras)))
    attention = filled(vb.BEVCrossAttention(8, vb.BEVGrid(6, 1), temporal=True))
    depths = [[noise("depth", *view.shape[:2], 6).softmax(-1) for view in maps] for maps in cameras.maps]
    yield "cross-attention", attention(cameras, [None, noise("old", 8, 12, 12), None], depths, 1.5)
    streams = {
        "vision": vb.TokenPooling(4)(cameras),
        "command": filled(vb.CommandEncoder(4))(["left", 0, "straight"]),
        "route": filled(vb.RouteEncoder(4))([noise("route", 3, 2), None, noise("route", 1, 2)]),
        "action": filled(vb.ActionTokenizer(4))(noise("path", 3, 2, 2)),
    }
    inputs = {"vision": 8, "command": 4, "route": 4, "action": 4}
    sequence = filled(vb.TokenAdapter(6, inputs, padding="left"))(streams)
    yield "adapter", sequence.tokens + sequence.position_ids[..., None]
    yield "adapter mask", sequence.sdpa_mask("prefix")
    planner = dict(type="WaypointPlanner", backbone=FEATURES, image_size=(40, 64), dim=16, pool=2)
    states = [np.array([4, 0.1, 0.2]), None, np.zeros(3)]
    yield "planner", filled(MODELS.build(planner)).planner(mixed_frames(), ["left", "right", 2], states)


CASES = {case.__name__: case for case in (vits, speeds, backbones, bev_models, fusion)}


@torch.no_grad()
def results(case):
    return {f"{case}/{name}": value.contiguous().clone() for name, value in CASES[case]()}


if __name__ == "__main__":
    save_file({name: value for case in CASES for name, value in results(case).items()}, Path(sys.argv[1]))
