"""Time whole training steps of a config, beside the same steps in another checkout.

A step includes loading its batch and the optimiser. The checkouts run in a process each and take turns, so
that they share the machine's noise.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from mmengine.config import DictAction
from mmengine.hooks import Hook

_WARM_UP = 2  # steps


class _TakeTurns(Hook):
    """Trains one step for each message, and answers with its loss. A message of False ends the process."""

    def __init__(self, pipe: Connection, profile: bool) -> None:
        self.pipe, self.profiler = pipe, torch.profiler.profile() if profile else None

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self.pipe.send(float(outputs["loss"].detach()))
        if not self.pipe.recv():
            if self.profiler:
                self.profiler.stop()
                print(self.profiler.key_averages().table("self_cpu_time_total", row_limit=25))
            sys.exit()
        if self.profiler and runner.iter + 1 == _WARM_UP:
            self.profiler.start()


def _train(checkout: Path, args: argparse.Namespace, pipe: Connection) -> None:
    sys.path.insert(0, str(checkout))
    from vit_backbone.engine import running
    from vit_backbone.engine.configs import load_config

    cfg = load_config(args.config)
    cfg.merge_from_dict({"randomness.seed": 0, "log_level": "ERROR", **args.cfg_options})
    register = running.SafeRunner.register_hooks

    def register_ours_too(runner: Any, *hooks: Any) -> None:
        register(runner, *hooks)
        runner.register_hook(_TakeTurns(pipe, args.profile), "LOWEST")

    running.SafeRunner.register_hooks = register_ours_too  # type: ignore[method-assign, assignment]
    with tempfile.TemporaryDirectory() as folder:
        running.train(cfg, folder, args.data)


def run(args: argparse.Namespace) -> dict[Path, dict[str, list[float]]]:
    """Each checkout's losses, and its seconds for the steps after the warm-up."""
    spawn, pipes, processes = multiprocessing.get_context("spawn"), {}, []
    rows: dict[Path, dict[str, list[float]]] = {}
    for checkout in [Path(__file__).resolve().parents[1], *args.against]:
        pipes[checkout], theirs = spawn.Pipe()
        processes.append(spawn.Process(target=_train, args=(checkout, args, theirs)))
        processes[-1].start()
        theirs.close()  # so that a process that fails ends the wait below
        rows[checkout] = {"seconds": [], "losses": [pipes[checkout].recv()]}
    for step in range(1, _WARM_UP + args.steps):
        for checkout, pipe in pipes.items():
            start = time.perf_counter()
            pipe.send(True)
            rows[checkout]["losses"].append(pipe.recv())
            if step >= _WARM_UP:
                rows[checkout]["seconds"].append(time.perf_counter() - start)
    for pipe, process in zip(pipes.values(), processes):
        pipe.send(False)
        process.join()
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a config that every checkout can train")
    parser.add_argument("--data")
    parser.add_argument("--against", type=Path, nargs="+", default=[], metavar="CHECKOUT")
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--profile", action="store_true", help="also list the slowest operations")
    parser.add_argument("--cfg-options", nargs="+", action=DictAction, default={})
    for checkout, row in run(parser.parse_args()).items():
        seconds, losses = row["seconds"], row["losses"]
        print(
            f"{checkout}: {statistics.median(seconds):.3f} s a step "
            f"({min(seconds):.3f} to {max(seconds):.3f}); "
            f"loss {losses[0]:.4f} at first, and {statistics.mean(losses):.4f} on average"
        )
