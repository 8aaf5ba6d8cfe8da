"""Swap every config that a library ships, and give each result a trial. Rerunning resumes.

Inputs are small and random, proposal counts are cut, and the originals' pretrained weights are not fetched.
"""

import argparse
import contextlib
import hashlib
import importlib
import io
import json
import multiprocessing
import tempfile
import warnings
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from mmengine.config import Config
from tqdm import tqdm

from vit_backbone import InputError, config_path
from vit_backbone.engine.configs import load_config, walk
from vit_backbone.engine.swap import swap
from vit_backbone.engine.swap.stages import Stages, stages_of
from vit_backbone.vit.model import DEFAULT_WEIGHTS

from .trials import PASS, shrink, trial

_NOT_TRIED = "not tried"
_CONFIGS_A_WORKER = 40  # then a new one starts, since built models leave memory behind
_known_stages: dict[str, Stages] = {}


def _stages_once(*arguments: object) -> Stages:
    """Hundreds of configs share a backbone."""
    if (key := repr(arguments)) not in _known_stages:
        _known_stages[key] = stages_of(*arguments)  # type: ignore[arg-type]
    return _known_stages[key]


def outcome(cfg: Config, args: argparse.Namespace) -> str:
    model, optimiser = shrink(cfg.model), cfg.get("optim_wrapper")
    rates = optimiser and (optimiser.get("constructor"), optimiser.get("paramwise_cfg"))
    known = args.work_dir / "models" / hashlib.sha256(repr((model, rates)).encode()).hexdigest()
    if not known.exists():
        try:
            plain = optimiser and {
                k: v for k, v in optimiser.items() if k not in ("type", "loss_scale", "dtype")
            }
            known.write_text(trial(model, plain, args.library))  # mixed precision would need a GPU
        except Exception as error:
            known.write_text(f"{type(error).__name__}: {' '.join(str(error).split())[:150]}")
    return known.read_text()


def _reads_images(cfg: Config) -> bool:
    entries = {key: value for key, value in cfg.items() if key.endswith("pipeline")}
    return any("Image" in str(step.get("type")) for _, step in walk(entries))


def sweep_one(name: str, args: argparse.Namespace) -> dict[str, str]:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    config = config_path(f"{args.library}::{name}")  # mmengine takes three times as long to read it by name
    with (
        contextlib.redirect_stdout(io.StringIO()),
        tempfile.TemporaryDirectory() as scratch,
        mock.patch("vit_backbone.engine.swap.model.stages_of", _stages_once),
    ):
        try:
            swap(config, Path(scratch, "vit.py"), args.weights)
            vit = outcome(load_config(f"{scratch}/vit.py", imports=False), args)
        except InputError as error:
            vit = "refused:" + str(error).partition(".py:")[2][:150]
        if args.quick and vit == PASS:
            return {"config": name, "original": _NOT_TRIED, "vit": vit}
        try:
            original = load_config(config, imports=False)
        except InputError:
            return {"config": name, "left out": "no model, or unreadable"}
        if args.library == "mmdet3d" and not _reads_images(original):
            return {"config": name, "left out": "lidar only"}
        return {"config": name, "original": outcome(original, args), "vit": vit}


def report(rows: list[dict[str, str]]) -> None:
    left_out = Counter(row["left out"] for row in rows if "left out" in row)
    print(f"{len(rows)} config files. Left out: {dict(left_out)}.")
    rows = [row for row in rows if "vit" in row]
    failed = [row for row in rows if row["vit"] != PASS]
    ours = [row for row in failed if row["original"] == PASS]
    print(f"{len(rows)} tried: {len(rows) - len(failed)} pass whole with the ViT, loss and prediction.")
    print(f"In {len(failed) - len(ours)} the original fails too, and in {len(ours)} the ViT alone.")
    causes: dict[tuple[str, str], Counter] = defaultdict(Counter)
    for row in failed:
        cause = ("the ViT alone", row["vit"]) if row in ours else ("both", row["original"])
        causes[cause][row["config"].partition("/")[0]] += 1
    for (side, message), families in sorted(causes.items()):
        print(f"{side} | {', '.join(f'{name} ({count})' for name, count in families.items())} | {message}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", choices=("mmdet", "mmseg", "mmdet3d"), default="mmdet")
    parser.add_argument("--weights", default=DEFAULT_WEIGHTS, help="the ViT's (%(default)s)")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/sweep"))
    parser.add_argument("--only", default="[!_]*/**/*.py", help="a glob below the library's configs")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="try an original only if its ViT fails")
    args = parser.parse_args()
    root, log = Path(config_path(f"{args.library}::")), args.work_dir / f"{args.library}.jsonl"
    (args.work_dir / "models").mkdir(parents=True, exist_ok=True)
    log.touch()
    done = {json.loads(line)["config"] for line in log.read_text().splitlines()}
    names = sorted({path.relative_to(root).as_posix() for path in root.glob(args.only)} - done)
    importlib.import_module(f"{args.library}.models")  # once, and not in every worker
    with (
        multiprocessing.Pool(args.processes, maxtasksperchild=_CONFIGS_A_WORKER) as pool,
        log.open("a") as file,
    ):
        for row in tqdm(pool.imap(partial(sweep_one, args=args), names), total=len(names)):
            print(json.dumps(row), file=file, flush=True)
    report([json.loads(line) for line in log.read_text().splitlines()])


if __name__ == "__main__":
    main()
