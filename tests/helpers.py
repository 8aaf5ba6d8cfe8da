"""Small models, rigs and datasets for the tests."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from vit_backbone import CameraRig, Frame, Lens, ViT, ViTSpec
from vit_backbone.geometry.boxes import Boxes
from vit_backbone.geometry.rig import stack_rigs
from vit_backbone.models.cameras.tokens import CameraTokens, into_slots

LOOKING_FORWARD = np.array([[0, 0, 1.0], [-1, 0, 0], [0, -1, 0]])
LENSES = [Lens(), Lens("opencv", (-0.2, 0.05, 0.002, -0.001, 0.01)), Lens("fisheye", (0.03, -0.01, 0.002, 0))]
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
BEV = dict(classes=["car"], image_size=(40, 64), dim=16, reach=8, cell=1)
LIFT_SPLAT = dict(type="LiftSplat", depth_bins=8)
ATTENTION = dict(type="BEVCrossAttention", depth_bins=8, layers=2, heads=2)
CENTRES, QUERIES, VEHICLES = (
    dict(type="CentreHead"),
    dict(type="QueryHead", queries=20),
    dict(type="VehicleMapHead"),
)
BEV_VARIANTS = {
    "lift_splat": dict(view=LIFT_SPLAT, head=[CENTRES, VEHICLES]),
    "temporal": dict(view=ATTENTION | dict(temporal=True), head=QUERIES),
    "unguided": dict(view=ATTENTION | dict(depth_guided=False, layers=1), cell=0.5),
}
CONFIGS = Path(__file__).with_name("configs")  # a tiny run of each kind


def scramble(model):
    """Fresh models have unit norms and zero biases, which would hide a tensor loaded in the wrong place."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.eval()  # mmpretrain's returns None
    return model


def small_vit(**fields):
    return scramble(
        ViT(ViTSpec(width=32, depth=2, heads=2, mlp_width=64, patch=8, grid=(3, 5)).changed(**fields))
    )


def small_bev(backbone=None, **keys):
    from vit_backbone import BEVDetector

    return BEVDetector(
        backbone=backbone or small_vit(), **BEV | dict(view=ATTENTION, head=[CENTRES, VEHICLES]) | keys
    )


def camera_tokens(maps, rigs, stride):
    """From a map [rows, columns, dim] for each sample and camera."""
    slots = max(map(len, maps))
    grids = tuple((*(tuple(m.shape[:2]) for m in own), *[(0, 0)] * (slots - len(own))) for own in maps)
    features = into_slots([m[None] for own in maps for m in own], grids)
    return CameraTokens(features, grids, stride, rigs and stack_rigs(rigs, features.device))


def random_rig(rng, count, scale=1):
    intrinsics, poses, sizes = [], [], []
    for _ in range(count):
        height, width = scale * np.array([(40, 64), (64, 44), (50, 70)][rng.integers(3)])
        focal = rng.uniform(0.6, 0.9) * max(height, width)
        intrinsics.append([[focal, 0, width / 2 + rng.normal()], [0, focal * 1.02, height / 2], [0, 0, 1]])
        angles = [rng.uniform(-180, 180), *rng.uniform(-5, 5, 2)]
        pose = np.eye(4)
        pose[:3, :3] = Rotation.from_euler("ZYX", angles, degrees=True).as_matrix() @ LOOKING_FORWARD
        pose[:3, 3] = [*rng.uniform(-1, 1, 2), rng.uniform(1.2, 1.8)]
        poses.append(pose)
        sizes.append((height, width))
    lenses = [LENSES[rng.integers(3)] for _ in range(count)]
    return CameraRig([f"cam{i}" for i in range(count)], intrinsics, poses, sizes, lenses)


def random_frame(seed, count, scene="a"):
    rng = np.random.default_rng(seed)
    rig = random_rig(rng, count)
    images = tuple(torch.from_numpy(rng.integers(0, 256, (3, *size), np.uint8)) for size in rig.sizes)
    boxes = Boxes.of(
        [[*rng.uniform(-7, 7, 2), 0.8, 4, 2, 1.6, 0.3, np.nan, np.nan] for _ in range(3)], ["car"] * 3
    )
    return Frame(images, rig, boxes, np.eye(4), str(seed), scene)


def learn_by_heart(model, frame, steps):
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    for _ in range(steps):
        optimiser.zero_grad()
        sum(model.loss([frame]).values()).backward()
        optimiser.step()
        schedule.step()


def write_coco(root, images=4, size=(96, 128)):
    """Red and green squares, with masks, in COCO's official layout."""
    import json

    rng = np.random.default_rng(0)
    (root / "annotations").mkdir(parents=True)
    for split in ("train2017", "val2017"):
        (root / split).mkdir()
        content = {
            "images": [],
            "annotations": [],
            "categories": [{"id": 7, "name": "red"}, {"id": 3, "name": "green"}],
        }
        for index in range(images):
            pixels = rng.integers(0, 60, (*size, 3), np.uint8)
            x, y = map(int, rng.integers(5, 50, 2))
            pixels[y : y + 36, x : x + 40, index % 2] = 255
            Image.fromarray(pixels).save(root / split / f"{index}.png")
            content["images"].append(
                {"id": index, "file_name": f"{index}.png", "height": size[0], "width": size[1]}
            )
            shape = {
                "bbox": [x, y, 40, 36],
                "segmentation": [[x, y, x + 40, y, x + 40, y + 36, x, y + 36]],
                "area": 1440,
            }
            content["annotations"].append(
                {"id": index + 1, "image_id": index, "category_id": (7, 3)[index % 2], "iscrowd": 0, **shape}
            )
        (root / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))
    return root


def write_classes(root, count=10):
    rng = np.random.default_rng(0)
    for channel, name in enumerate(["red {{x}}", "绿"]):
        (root / name).mkdir(parents=True)
        for index in range(count):
            pixels = rng.integers(0, 90, (20 + index, 30, 3), np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(root / name / f"{index}.PNG")
    return root
