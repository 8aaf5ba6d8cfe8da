"""Swap every ResNet config that mmdet ships, then build it and run a loss, a backward pass and a prediction.

The ResNet original gets the same trial. Configs with identical models share one. Inputs are small and
random, proposal counts are cut, and the originals' pretrained weights are not fetched. Rerunning resumes.
"""

import argparse
import contextlib
import hashlib
import io
import json
import tempfile
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from vit_backbone.openmmlab.configs import load_config, locate_config, walk
from vit_backbone.openmmlab.swap import swap
from vit_backbone.openmmlab.swap.model import RESNETS, kind

ROOT = locate_config("mmdet::_base_/default_runtime.py").parents[1]
CUTS = {"max_per_img": 8, "nms_pre": 50, "nms_post": 8, "max_num": 8, "num_points": 64, "max_per_image": 8}


def shrink(model: dict) -> dict:
    for path, node in walk(model):
        if {"train_cfg", "test_cfg"} & set(path) and kind(model) != "QueryInst":  # it keeps every query
            node.update({key: value for key, value in CUTS.items() if key in node})
            if "Sampler" in kind(node) and "num" in node:
                node["num"] = 16
        if kind(node) == "MMSyncBN":  # it needs a process group, and mmengine cannot revert it
            node["type"] = "BN"
        if "init_cfg" in node and kind(node) != "ViTBackbone":
            node["init_cfg"] = None
        if "teacher_ckpt" in node:
            node["teacher_ckpt"] = None
        if isinstance(node.get("teacher_config"), str):
            node["teacher_config"] = str(ROOT.parent / node["teacher_config"])
    return model


def batch(model: dict, video: bool) -> dict[str, Any]:
    from mmdet.testing import demo_mm_inputs, demo_track_inputs

    if video:
        data = demo_track_inputs(1, 2, [[3, 128, 160]], num_classes=2, with_mask=True, num_items=[2])
        for index, frame in enumerate(data["data_samples"][0]):
            frame.gt_instances.labels.zero_()
            frame.set_metainfo({"frame_id": index, "ori_video_length": 2})
        return data
    size = (
        256 if "num_queries" in model or "NAS" in str(model.get("neck")) else 128
    )  # enough cells to pick from
    count = 2 if "'BN'" in str(model.get("roi_head")) else 1
    boxes = "boxtype2tensor" in model.get("data_preprocessor", {})
    shapes, items = [[3, size, size]] * count, [2] * count
    data = demo_mm_inputs(count, shapes, items, 2, with_mask=True, with_semantic=True, use_box_type=boxes)
    for sample in data["data_samples"]:
        sample.gt_instances.labels.zero_()
        if kind(model) == "FastRCNN":
            sample.proposals = sample.gt_instances.new()
            sample.proposals.bboxes = sample.gt_instances.bboxes
        sample.gt_sem_seg.sem_seg = sample.gt_sem_seg.sem_seg.long()
        sample.set_metainfo({"scale_factor": (1.0, 1.0), "border": [0, size, 0, size]})
    return data


def trial(model: dict) -> None:
    from mmengine.logging import MessageHub
    from mmengine.model import revert_sync_batchnorm
    from mmengine.registry import MODELS, init_default_scope

    init_default_scope("mmdet")
    MessageHub.get_current_instance().update_info_dict({"iter": 0, "epoch": 0, "max_iters": 10})
    torch.manual_seed(0)
    video = "Track" in kind(model.get("data_preprocessor", {}))
    detector = revert_sync_batchnorm(MODELS.build(model))
    detector.train()  # the distilling detectors return None from this
    losses = detector(**detector.data_preprocessor(batch(model, video), True), mode="loss")
    loss, _ = detector.parse_losses(losses)
    if not loss.isfinite():
        raise FloatingPointError("the loss is not finite")
    loss.backward()
    if not any("backbone" in name and p.grad is not None for name, p in detector.named_parameters()):
        raise RuntimeError("no gradient reached the backbone")
    with torch.no_grad():
        detector.eval()
        detector.test_step(batch(model, video))


def outcome(model: dict, memo: Path) -> str:
    model = shrink(model)
    known = memo / hashlib.sha256(repr(model).encode()).hexdigest()
    if not known.exists():
        try:
            trial(model)
            known.write_text("pass")
        except Exception as error:
            known.write_text(f"{type(error).__name__}: {' '.join(str(error).split())[:150]}")
    return known.read_text()


def sweep_one(job: tuple[str, Path, bool]) -> dict[str, str]:
    name, memo, quick = job
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    with contextlib.redirect_stdout(io.StringIO()), tempfile.TemporaryDirectory() as scratch:
        try:
            model = load_config(f"mmdet::{name}", imports=False).model
        except ValueError:  # a fragment without a model
            return {"config": name}
        backbones = [kind(node) for path, node in walk(model) if path[-1:] == ("backbone",)]
        if not any(found in RESNETS or "ResNe" in found for found in backbones):
            return {"config": name}
        try:
            swap(f"mmdet::{name}", Path(scratch, "vit.py"))
            vit = outcome(load_config(f"{scratch}/vit.py", imports=False).model, memo)
        except ValueError as error:
            vit = "refused:" + str(error).partition(".py:")[2][:150]
        return {
            "config": name,
            "resnet": "not tried" if quick and vit == "pass" else outcome(model, memo),
            "vit": vit,
        }


def report(rows: list[dict[str, str]]) -> None:
    rows = [row for row in rows if "vit" in row]
    fair = [row for row in rows if row["resnet"] in ("pass", "not tried")]
    passed = sum(row["vit"] == "pass" for row in fair)
    untried = sum(row["resnet"] == "not tried" for row in rows)
    print(f"{len(rows)} ResNet configs; {len(rows) - len(fair)} originals fail; {untried} were not tried.")
    print(f"Of the other {len(fair)}, those not tried included, {passed} pass with the ViT.")
    causes: dict[tuple[str, str], Counter] = defaultdict(Counter)
    for row in rows:
        if side := next((side for side in ("resnet", "vit") if ":" in row[side]), None):
            causes[side, row[side]][row["config"].partition("/")[0]] += 1
    for (side, cause), families in sorted(causes.items()):
        print(
            f"{side} fails | {', '.join(f'{name} ({count})' for name, count in families.items())} | {cause}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/sweep"))
    parser.add_argument("--only", default="[!_]*/**/*.py", help="a glob below mmdet's configs")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="try an original only if its ViT fails")
    args = parser.parse_args()
    memo, log = args.work_dir / "models", args.work_dir / "results.jsonl"
    memo.mkdir(parents=True, exist_ok=True)
    log.touch()
    done = {json.loads(line)["config"] for line in log.read_text().splitlines()}
    names = sorted({path.relative_to(ROOT).as_posix() for path in ROOT.glob(args.only)} - done)
    with ProcessPoolExecutor(args.processes) as pool, log.open("a") as file:
        for row in tqdm(pool.map(sweep_one, [(name, memo, args.quick) for name in names]), total=len(names)):
            print(json.dumps(row), file=file, flush=True)
    report([json.loads(line) for line in log.read_text().splitlines()])


if __name__ == "__main__":
    main()
