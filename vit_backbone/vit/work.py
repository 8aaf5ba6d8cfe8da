"""Dividing a batch into parts that fit a CPU's cache, and the parts among its cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .dense import cpu_autocast_enabled, is_capturing

_PART_TOKENS = 1024  # small images go together, up to about this many tokens


def _in_turn(function: Callable, *arguments: Iterable) -> list:
    return list(map(function, *arguments))


class Work(NamedTuple):
    parts: list[slice]
    split: bool = False  # whether this is plain inference on a CPU
    threads: int = 1

    @contextmanager
    def workers(self) -> Iterator[Callable[..., list]]:
        """Yields a `map`. Cores that each take a part never wait for one another inside an operation."""
        if self.threads == 1:
            yield _in_turn
            return
        cores, inference = torch.get_num_threads(), torch.is_inference_mode_enabled()

        def call(function: Callable, *arguments: Any) -> Any:
            with torch.inference_mode(inference), torch.no_grad():  # each thread has its own modes
                return function(*arguments)

        def start() -> None:
            torch.get_num_threads()  # a thread's first call sets it up from the shared default
            torch.set_num_threads(cores // self.threads)

        try:
            with ThreadPoolExecutor(self.threads, initializer=start) as pool:
                yield lambda function, *columns: list(
                    pool.map(lambda row: call(function, *row), zip(*columns))
                )
        finally:
            torch.set_num_threads(cores)  # the workers changed the default for new threads too


def _observed(model: nn.Module) -> bool:
    """Hooks, operation counters and `torch.func` expect one call on the whole batch, in their own thread."""
    inner = [module for module in model.modules() if module is not model]
    return (
        any(module._forward_hooks or module._forward_pre_hooks for module in inner)
        or bool(nn.modules.module._global_forward_hooks)
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._functorch.peek_interpreter_stack() is not None
    )


def plan_work(model: nn.Module, images: Tensor, patches: int, alone: bool) -> Work:
    """With `alone`, each image on a CPU is a part, so that it can keep its own number of tokens."""
    if images.device.type != "cpu" or is_capturing() or _observed(model):
        return Work([slice(None)])
    split = not (torch.is_grad_enabled() or model.training or cpu_autocast_enabled())
    count, cores = len(images), torch.get_num_threads()
    step = 1 if alone else max(_PART_TOKENS // patches, 1) if split else count
    parts = [slice(first, first + step) for first in range(0, count, step)]
    # Only as many threads as leave no core idle.
    threads = max(n for n in range(1, cores + 1) if len(parts) % n == cores % n == 0) if split else 1
    return Work(parts, split, threads)
