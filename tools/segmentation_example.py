"""Swap mmsegmentation's PSPNet, and train it on generated shapes. It needs mmsegmentation installed."""

import argparse
from pathlib import Path

import cv2
import numpy as np

from vit_backbone import config_path
from vit_backbone.engine import running
from vit_backbone.engine.configs import load_config, source
from vit_backbone.engine.swap import swap
from vit_backbone.vit.model import DEFAULT_WEIGHTS

CLASSES = ("background", "disc", "square", "triangle")
SIDE = 128
CONFIG = """_base_ = {base}
heads = dict(num_classes=4, norm_cfg=dict(type="BN"))
model = dict(data_preprocessor=dict(size=({side}, {side})), decode_head=heads, auxiliary_head=heads)
steps = ["LoadImageFromFile", "LoadAnnotations", "PackSegInputs"]
shapes = dict(
    _delete_=True,
    type="BaseSegDataset",
    data_root={root},
    img_suffix=".png",
    metainfo=dict(classes={classes}, palette=[[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]]),
    pipeline=[dict(type=step) for step in steps],
)
train_dataloader, val_dataloader, test_dataloader = [
    dict(num_workers=0, persistent_workers=False, dataset=shapes | dict(data_prefix=prefix))
    for prefix in [dict(img_path=name, seg_map_path=name + "_masks") for name in ("train", "val", "val")]
]
train_cfg = dict(max_iters={steps}, val_interval={steps} + 1)
param_scheduler = [dict(type="PolyLR", eta_min=1e-4, power=0.9, end={steps}, by_epoch=False)]
default_hooks = dict(checkpoint=dict(interval={steps}))
randomness = dict(seed=0)
del heads, steps, shapes
"""


def draw_shapes(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An image and its mask. Colours are random, so that only its outline tells a shape's class."""
    image = cv2.resize(rng.integers(0, 256, (4, 4, 3), np.uint8), (SIDE, SIDE))
    mask = np.zeros((SIDE, SIDE), np.uint8)
    for label in rng.integers(1, len(CLASSES), 2).tolist():
        angles = np.linspace(0, 2 * np.pi, (40, 4, 3)[label - 1], endpoint=False) + rng.uniform(0, 2 * np.pi)
        corners = rng.uniform(25, SIDE - 25, 2) + rng.uniform(22, 36) * np.c_[np.cos(angles), np.sin(angles)]
        cv2.fillPoly(image, [corners.astype(np.int32)], rng.integers(0, 256, 3).tolist())
        cv2.fillPoly(mask, [corners.astype(np.int32)], label)
    return image, mask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/shapes"))
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--weights", default=DEFAULT_WEIGHTS)
    args = parser.parse_args()
    folder, rng = args.work_dir.resolve(), np.random.default_rng(0)
    for split, count in (("train", 400), ("val", 50)):
        for index in range(count):
            for name, pixels in zip((split, f"{split}_masks"), draw_shapes(rng)):
                (folder / name).mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(folder / name / f"{index}.png"), pixels)
    base = source(config_path("mmseg::pspnet/pspnet_r18-d8_4xb2-80k_cityscapes-512x1024.py"))
    text = CONFIG.format(base=base, root=source(str(folder)), classes=CLASSES, side=SIDE, steps=args.steps)
    (folder / "pspnet.py").write_text(text, encoding="utf-8")
    swap(str(folder / "pspnet.py"), folder / "vit.py", args.weights)
    running.train(load_config(str(folder / "vit.py")), str(folder / "run"), resume="auto")
    checkpoint = str(folder / "run" / f"iter_{args.steps}.pth")
    print(running.test(load_config(str(folder / "vit.py")), checkpoint, str(folder / "run")))


if __name__ == "__main__":
    main()
