"""A small training run of each kind. As a script under a release, it stores their checkpoints and results."""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from helpers import random_frame, write_classes, write_coco
from mmengine.registry import MODELS, DefaultScope
from release_cases import noise
from safetensors.torch import save_file

from vit_backbone.cli import main
from vit_backbone.openmmlab.configs import load_config
from vit_backbone.openmmlab.running import load_strictly

RUNS = Path(__file__).resolve().with_name("stored") / "v1" / "runs"
KINDS = ("bev", "planner", "classifier", "detector")


def write_data():
    write_classes(Path("classes"), 5)
    write_coco(Path("coco"), 2)


@torch.no_grad()
def output(kind):
    cfg = load_config(str(RUNS / f"{kind}.py"), ["model.classes=[a,b]"] if kind == "classifier" else [])
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope", "mmengine")):
        model = MODELS.build(cfg.model).eval()
    load_strictly(model, str(RUNS / f"{kind}.pth"))
    frames = [random_frame(0, 2)]
    if kind == "bev":
        return model(frames, [random_frame(1, 2)])
    if kind == "planner":
        return model.planner(frames, ["left"], [np.ones(3)])
    if kind == "classifier":
        return model(list(frames[0].images), [0, 0])
    return model(noise("image", 1, 3, 32, 64))[0][0]


if __name__ == "__main__":  # run it in an empty folder
    write_data()
    for kind in KINDS:
        assert main(["train", str(RUNS / f"{kind}.py"), "--work-dir", kind]) == 0
        checkpoint = torch.load(f"{kind}/iter_2.pth")
        checkpoint["meta"].pop("cfg")  # it names the folders of the machine that trained
        checkpoint["message_hub"]["runtime_info"].pop("cfg")
        checkpoint["message_hub"]["runtime_info"].pop("last_ckpt")
        torch.save(checkpoint, RUNS / f"{kind}.pth")
        shutil.rmtree(kind)
    save_file({kind: output(kind).contiguous() for kind in KINDS}, Path(sys.argv[1]))
