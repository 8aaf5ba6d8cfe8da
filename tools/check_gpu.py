"""Check a GPU: parity with the CPU, mixed precision, short trainings, and a table of speeds.

It needs no network: the weights are random and the data is generated, so its losses say only that
training works. Only `--vlm` may download. Exits with 1 if a check fails or lacks a package.
"""

import argparse
import contextlib
import copy
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vit_backbone import BEVDetector, CameraVLM, ViT, ViTSpec, WaypointPlanner
from vit_backbone.datasets.scenes.capture import Scene
from vit_backbone.engine import running
from vit_backbone.engine.configs import load_config
from vit_backbone.evaluation.bench.contenders import timm_twin
from vit_backbone.evaluation.bench.gpu import speed_table
from vit_backbone.models.classifier import Classifier
from vit_backbone.models.vlm.routes import POINTS, SPACING, RouteFollower
from vit_backbone.openmmlab import ViTBackbone

GPU = torch.device("cuda")


class CheckFailed(Exception):
    pass


def error(found: Tensor, wanted: Tensor) -> float:
    found, wanted = found.detach().float().cpu(), wanted.detach().float().cpu()
    return float((found - wanted).norm() / wanted.norm())


def within(limit: float, errors: dict[str, float]) -> str:
    report = ", ".join(f"{name} {value:.1e}" for name, value in errors.items())
    if not all(value < limit for value in errors.values()):
        raise CheckFailed(f"relative errors must be under {limit}: {report}")
    return f"relative errors: {report}"


def outputs(weights: str, device: torch.device, dtype: torch.dtype | None) -> dict[str, Tensor]:
    """The same seeded models and inputs, on any device. With a `dtype`, under autocast."""
    torch.manual_seed(0)
    vit, backbone, images = (
        ViT.from_pretrained(weights),
        ViTBackbone(weights, conv_branch={"pretrained": None}).eval(),
        torch.randn(2, 3, 128, 160),
    )
    images[0, :, 90:] = 0
    scene, small = (
        Scene(0, "demo", 0, 2),
        partial(BEVDetector, image_size=(56, 112), dim=32, reach=16, cell=1),
    )
    variants: dict[str, Any] = {
        "Lift-Splat": {"view": {"type": "LiftSplat", "objects": None}},
        "cross-attention": {"view": {"type": "BEVCrossAttention", "objects": None, "temporal": True}},
    }
    heads = [{"type": name} for name in ("CentreHead", "QueryHead", "VehicleMapHead")]
    headed = small(("car",), copy.deepcopy(vit), head=heads, **variants["cross-attention"]).eval().to(device)
    finding = {  # their maps jump when a box changes its cell, so their losses are compared
        f"{name} with objects": small(
            ("car",), copy.deepcopy(vit), view={"type": name, "objects": {"type": "ImageHead"}}
        )
        for name in ("LiftSplat", "BEVCrossAttention")
    }
    planner = WaypointPlanner(copy.deepcopy(vit), image_size=(56, 112), dim=32).eval().to(device)
    models = {name: small(("car",), copy.deepcopy(vit), **parts).eval() for name, parts in variants.items()}
    frames, images = [scene.frame(1), scene.frame(0)], images.to(device)
    with torch.no_grad(), torch.autocast(device.type, dtype, enabled=dtype is not None):
        bev = headed(frames)
        return {
            **{type(head).__name__: head(bev)[0] for head in headed.heads},  # their logits
            **{name: _steady_losses(model.eval().to(device).loss(frames)) for name, model in finding.items()},
            "planner": planner(frames[:1], ["left"], [None]),
            "ViT": vit.to(device)(images).patches,
            "padded maps": torch.cat([level.flatten() for level in backbone.to(device)(images)]),
            **{name: model.to(device)(frames, [frames[1], None]) for name, model in models.items()},
        }


def predictions(weights: str, device: torch.device, dtype: torch.dtype | None) -> dict[str, Tensor]:
    """Likewise for whole predictions. Of boxes, only the best score is steady under rounding."""
    torch.manual_seed(0)
    vit, scene = ViT.from_pretrained(weights), Scene(0, "demo", 0, 2)
    small = partial(BEVDetector, ("car",), image_size=(56, 112), dim=32, reach=16, cell=1)
    heads: list[Any] = [{"type": "CentreHead", "temporal": True}, {"type": "VehicleMapHead"}]
    models = {
        "ImageHead's boxes": small(copy.deepcopy(vit)),
        "CentreHead's boxes": small(copy.deepcopy(vit), view={"type": "LiftSplat"}, head=heads),
        "QueryHead's boxes": small(copy.deepcopy(vit), head={"type": "QueryHead", "queries": 20}),
        "boxes over ResNet-50": small({"type": "ResNetFeatures", "pretrained": None, "fine": True}),
    }
    classifier, images = Classifier(vit, ("day", "night")).eval().to(device), torch.randn(2, 3, 56, 56)
    with torch.no_grad(), torch.autocast(device.type, dtype, enabled=dtype is not None):
        found = {"classifier": classifier(images.to(device))}
        for name, model in models.items():
            for parameter in model.heads.parameters():
                parameter.masked_fill_(parameter < -4, -1)  # the classes' biases, or no box would be kept
            stream = model.to(device).stream()
            found[name] = torch.tensor([stream(scene.frame(index)).boxes.scores.max() for index in (0, 1)])
    return found


def _steady_losses(losses: dict[str, Tensor]) -> Tensor:
    """Without that of the refiner, which trains on random cells."""
    return torch.stack([value for name, value in losses.items() if name != "loss_box_image"])


def language_model(source: str) -> str:
    frames, question, errors = [Scene(0, "demo", 0, 1).frame(0).select([0, 1])], "What is ahead?", {}
    wanted = CameraVLM.from_pretrained(source).logits(frames, question)
    for speed in ("exact", "near", "fast"):
        vlm = CameraVLM.from_pretrained(source, speed=speed, streams={"route": 4}).to(GPU)
        errors[speed] = error(vlm.logits(frames, question), wanted)
        vlm.answer(frames, question, max_tokens=2)
        vlm.loss(frames, question, "A road.", streams={"route": torch.ones(1, 2, 4, device=GPU)}).backward()
    follower = RouteFollower(CameraVLM.from_pretrained(source, streams={"route": 4}), blocks=(0,)).eval()
    ahead = torch.tensor([[[(SPACING * (point + 1), 0.0) for point in range(POINTS)]]])
    wanted = follower(frames, ahead).blocked
    errors["route follower"] = error(follower.to(GPU)(frames, ahead.to(GPU)).blocked, wanted)
    return within(0.1, errors)


def agreement(weights: str, dtype: torch.dtype | None, limit: float) -> str:
    if dtype == torch.bfloat16 and not torch.cuda.is_bf16_supported():
        return "this GPU has no bfloat16"
    wanted, found = (
        outputs(weights, *where) | predictions(weights, *where)
        for where in ((torch.device("cpu"), None), (GPU, dtype))
    )
    return within(limit, {name: error(found[name], wanted[name]) for name in wanted})


def write_squares(folder: Path) -> str:
    """A YOLO folder of bright squares on noise."""
    rng = np.random.default_rng(0)
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for index in range(4):
            pixels, (x, y) = rng.integers(0, 60, (128, 128, 3), np.uint8), rng.integers(24, 104, 2)
            pixels[y - 20 : y + 20, x - 20 : x + 20] = 255
            Image.fromarray(pixels).save(folder / "images" / split / f"{split}{index}.png")
            (folder / "labels" / split / f"{split}{index}.txt").write_text(
                f"0 {x / 128} {y / 128} 0.3125 0.3125"
            )
    (folder / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [square]\n")
    return str(folder)


def training(config: str, options: list[str], folder: Path, data: str | None, quick: bool) -> str:
    steps = 6 if quick else 20
    common = [f"train_cfg.max_iters={steps}", "param_scheduler=None", "default_hooks.checkpoint.interval=-1"]
    no_scores = ["val_cfg=None", "val_dataloader=None", "val_evaluator=None"]
    amp = "bfloat16" if torch.cuda.is_bf16_supported() else "float16"
    with contextlib.redirect_stdout(sys.stderr):
        runner = running.train(load_config(config, common + no_scores + options), str(folder), data, amp=amp)
    losses = runner.message_hub.get_scalar("train/loss").data[0][-steps:]
    first, last = losses[:3].mean(), losses[-3:].mean()
    report = f"{runner.iter} steps in {amp}; the loss went from {first:.2f} to {last:.2f}"
    if not (next(runner.model.parameters()).is_cuda and last < first):
        raise CheckFailed(f"it must run on the GPU, and its loss must fall: {report}")
    return report


def detection_training(weights: str, folder: Path, quick: bool) -> str:
    options = [f"model.backbone.pretrained={weights}", "train_dataloader.batch_size=2"]
    options += ["model.backbone.conv_branch.pretrained=None"]
    if quick:
        options += ["train_dataloader.dataset.pipeline.2.scale=(64,64)", "model.train_cfg.rcnn.sampler.num=8"]
    return training(
        "bccd/faster-rcnn_vit-s.py", options, folder / "detector", write_squares(folder / "squares"), quick
    )


def bev_training(weights: str, folder: Path, quick: bool) -> str:
    dataset = "train_dataloader.dataset"
    options = [
        f"model.backbone.pretrained={weights}",
        "model.backbone.blocks=(-1,)",
        "model.freeze_backbone=False",
    ]
    options += ["model.feature_cache=None", f"train_dataloader.batch_size={1 if quick else 4}"]
    options += [
        f"{dataset}.path={folder / 'scenes'}",
        f"{dataset}.generate.train=1",
        f"{dataset}.generate.val=0",
    ]
    options += [f"{dataset}.generate.frames={2 if quick else 8}"]
    if quick:
        options += ["model.cell=4", "model.image_size=(28,56)"]
    return training("bev/scenes_bevformer_vit-s.py", options, folder / "bev", None, quick)


@torch.no_grad()
def benchmark(weights: str, quick: bool) -> str:
    vit, images = ViT.from_pretrained(weights), torch.randn(6, 3, *((56, 84) if quick else (910, 1610)))
    theirs, first = timm_twin(vit, images).to(GPU), images[:1].to(GPU)
    ours = copy.deepcopy(vit).to(GPU)(first).patches
    within(5e-3, {"against timm": error(ours, theirs.forward_features(first)[:, 1:])})
    return f"\n\n{speed_table(vit, images.to(GPU), *((1, 'eager') if quick else ()))}\n\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="a tiny ViT, tiny images and few steps; its times mean nothing"
    )
    parser.add_argument("--vlm", help="also check CameraVLM, with this SmolVLM folder or hub name")
    args = parser.parse_args()
    quick = args.quick
    if not torch.cuda.is_available():
        print("torch finds no GPU. Install a CUDA build of torch and a driver that fits it.", file=sys.stderr)
        return 1
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    torch.backends.cudnn.allow_tf32 = False  # or float32 convolutions keep only ten bits
    torch.manual_seed(0)
    size = dict(width=32, depth=2, heads=2, mlp_width=128) if quick else {}
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder, weights = Path(scratch), str(Path(scratch, "vit"))
        ViT(ViTSpec.of_size("small", patch=14, grid=(37, 37), layer_scale=True, **size)).save_pretrained(
            weights
        )
        checks: dict[str, Callable[[], str]] = {
            "float32 against the CPU": partial(agreement, weights, None, 5e-3),
            "float16 against the CPU": partial(agreement, weights, torch.float16, 0.02),
            "bfloat16 against the CPU": partial(agreement, weights, torch.bfloat16, 0.1),
            **({"CameraVLM against the CPU": partial(language_model, args.vlm)} if args.vlm else {}),
            "detection training": partial(detection_training, weights, folder, quick),
            "BEV training": partial(bev_training, weights, folder, quick),
            "benchmark": partial(benchmark, weights, quick),
        }
        for name, check in checks.items():
            start = time.perf_counter()
            try:
                result = f"ok    {name}: {check()}"
            except Exception as fault:  # the other checks still tell something
                traceback.print_exc()
                result, failures = f"FAIL  {name}: {fault}", failures + 1
            print(f"{result} ({time.perf_counter() - start:.0f} s)", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
