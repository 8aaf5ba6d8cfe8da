"""Parameters, inference latency and peak memory of configs on the CPU, each in a process of its own."""

import argparse
import multiprocessing
import resource
import statistics
import time

import torch
from mmengine.registry import MODELS, init_default_scope
from mmengine.runner import Runner

from vit_backbone.engine.configs import load_config


def profile(config: str, repeats: int) -> None:
    cfg = load_config(config)
    init_default_scope(cfg.get("default_scope") or "mmengine")
    if "feature_cache" in cfg.model:
        cfg.model.feature_cache = None
    model, loader = MODELS.build(cfg.model).eval(), Runner.build_dataloader(cfg.val_dataloader)
    batch, times = loader.collate_fn([loader.dataset[1]]), []  # the second frame has a history
    with torch.no_grad():
        for _ in range(repeats + 1):
            start = time.perf_counter()
            model.test_step(batch)
            times.append(time.perf_counter() - start)
    parameters = sum(p.numel() for p in model.parameters()) / 1e6
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{config}: {parameters:.1f} M parameters, {statistics.median(times[1:]):.2f} s, {peak:.2f} GB peak"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+", help="configs from work folders, which name their data")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    for name in args.configs:
        process = multiprocessing.Process(target=profile, args=(name, args.repeats))
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(process.exitcode)
