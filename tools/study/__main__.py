"""Compare position variants, pooling and architectures over three seeds. Rerunning resumes."""

import argparse
import json
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vit_backbone.files import atomic_path, write_json

from .learners import accuracy, fit, from_images, frozen_features, scaled, small_vit
from .tasks import Examples, cells, places

SEEDS = range(3)
SCALES = (0.75, 1, 1.5, 2)
SIZES = (4, 16, 200)  # images a class
STEPS = {"cells": 150, "place": 500}
VARIANTS: dict[str, dict[str, Any]] = {
    **{
        name: {"positions": name}
        for name in ("none", "learned", "learned_2d", "sincos", "relative", "rotary")
    },
    "learned, in every block": {"positions_at": "blocks"},
    "learned, shared by the blocks": {"positions_at": "shared"},
    "learned, mean pooling": {"pool": "mean"},
}
FROZEN = ("DINOv2-S, frozen", "ResNet-18, pretrained and frozen")
ARCHITECTURES = ("ViT", "hybrid", "ResNet-18", "hybrid, pretrained stem", *FROZEN)
Task = tuple[Examples, Examples]


def try_variant(task: Task, steps: int, fields: dict[str, Any]) -> list[float]:
    train, test = task
    inputs = scaled(train.images)
    model = fit(small_vit(inputs, len(train.labels.unique()), **fields), inputs, train.labels, steps)
    return [accuracy(model, scaled(test.images, scale), test.labels) for scale in SCALES]


def try_architecture(task: Task, inputs: list[Tensor], kind: str, steps: int) -> list[float]:
    (train, test), scores = task, []
    classes, order = train.labels.unique(), torch.randperm(len(train.labels))
    for size in SIZES:
        chosen = torch.cat([order[train.labels[order] == label][:size] for label in classes])
        model = (
            nn.Linear(inputs[0].shape[1], len(classes))
            if kind in FROZEN
            else from_images(kind, inputs[0], len(classes))
        )
        fit(model, inputs[0][chosen], train.labels[chosen], steps)
        scores.append(accuracy(model, inputs[1], test.labels))
    return scores


def over_seeds(memo: Path, name: str, trial: Callable[[], list[float]]) -> list[str]:
    """Each score as its mean and standard deviation."""
    known = json.loads(memo.read_text()) if memo.exists() else {}
    for seed in SEEDS[len(known.setdefault(name, [])) :]:
        torch.manual_seed(seed)
        known[name].append(trial())
        write_json(memo, known)
    return [f"{statistics.mean(s):.1f} ± {statistics.stdev(s):.1f}" for s in zip(*known[name])]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def load_tasks(bccd: Path, cache: Path, scenes: tuple[int, int]) -> dict[str, Task]:
    if not cache.exists():
        made = {
            "cells": (cells(bccd, "train"), cells(bccd, "test")),
            "place": (places("train", scenes[0]), places("val", scenes[1])),
        }
        with atomic_path(cache) as scratch:
            torch.save({name: [tuple(part) for part in task] for name, task in made.items()}, scratch)
    stored = torch.load(cache, weights_only=True)
    return {name: (Examples(*train), Examples(*test)) for name, (train, test) in stored.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.study", description=__doc__)
    parser.add_argument("bccd", type=Path, help="the BCCD folder")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/study"))
    parser.add_argument("--quick", action="store_true", help="only check that it runs, with a few steps")
    args = parser.parse_args()
    folder, steps = (
        (args.work_dir / "quick", dict.fromkeys(STEPS, 2)) if args.quick else (args.work_dir, STEPS)
    )
    tasks = load_tasks(args.bccd, folder / "tasks.pt", (6, 2) if args.quick else (500, 120))
    memo = folder / "scores.json"
    for name, task in reversed(tasks.items()):
        print(f"\n{name}: {len(task[0].labels)} training and {len(task[1].labels)} test images\n")
        row("positions", *(f"tested at {scale}x" for scale in SCALES))
        for variant, fields in VARIANTS.items():
            row(
                variant,
                *over_seeds(memo, f"{name}/{variant}", partial(try_variant, task, steps[name], fields)),
            )
    print("\ncells, as the training set grows\n")
    row("model", *(f"{size} a class" for size in SIZES))
    for kind in ARCHITECTURES:
        inputs = [
            frozen_features(kind, own.images) if kind in FROZEN else scaled(own.images)
            for own in tasks["cells"]
        ]
        row(
            kind,
            *over_seeds(memo, kind, partial(try_architecture, tasks["cells"], inputs, kind, steps["cells"])),
        )


if __name__ == "__main__":
    main()
