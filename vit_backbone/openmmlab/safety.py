"""What keeps a training run's checkpoints good: whole writes, and a stop when the loss diverges."""

from pathlib import Path
from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import CheckpointHook, Hook
from mmengine.optim import AmpOptimWrapper
from mmengine.runner import Runner

from ..errors import InputError
from ..files import atomic_path
from .devices import DeviceRunner

_AMP_PATIENCE = 20  # steps; the loss scaler skips an occasional overflow by itself
_ADVICE = "Earlier checkpoints are kept. Lower the learning rate, add warm-up or clip_grad, and --resume."


class FiniteLoss(Hook):
    priority = "ABOVE_NORMAL"
    streak = 0

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        losses = {k: torch.as_tensor(v) for k, v in (outputs or {}).items() if "loss" in k}
        diverged = "loss" in losses and not losses["loss"].isfinite().all()
        self.streak = self.streak + 1 if diverged else 0
        if self.streak > (_AMP_PATIENCE if isinstance(runner.optim_wrapper, AmpOptimWrapper) else 0):
            names = ", ".join(name for name, value in losses.items() if not value.isfinite().all())
            raise InputError(f"Not finite at step {runner.iter + 1}: {names}. {_ADVICE}")


class SafeRunner(DeviceRunner):
    """mmengine writes a checkpoint in place, so a killed run would leave half of one."""

    resume_from: str | None = None  # kept out of the config, which is saved and may be resumed again

    def load_or_resume(self) -> None:
        if self.resume_from is None:
            super().load_or_resume()
        else:
            self.resume(self.resume_from)

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise InputError(f"The weights are not finite at step {self.iter + 1}. {_ADVICE}")
        if "://" in str(out_dir) or not dist.is_main_process():
            super().save_checkpoint(out_dir, filename, *args, **kwargs)
            return
        with atomic_path(Path(out_dir, filename)) as scratch:
            super().save_checkpoint(str(scratch.parent), scratch.name, *args, **kwargs)

    def train(self) -> torch.nn.Module:
        self.register_hook(FiniteLoss())
        for hook in self.hooks:
            if isinstance(hook, CheckpointHook) and hook.max_keep_ckpts == 1:
                hook.max_keep_ckpts = 2
                self.logger.info(
                    "Keeping 2 checkpoints: mmengine deletes the oldest before it writes the next."
                )
        return super().train()


def latest_checkpoint(work_dir: str) -> str | None:
    """The one that `last_checkpoint` names. If that is cut off or the folder has moved, the newest."""
    pointer = Path(work_dir, "last_checkpoint")
    named = pointer.read_text().strip() if pointer.is_file() else ""
    for candidate in (Path(work_dir, Path(named).name), Path(named)):
        if candidate.is_file():
            return str(candidate)
    if "://" in named:
        return named
    found = [path for kind in ("epoch", "iter") for path in Path(work_dir).glob(f"{kind}_*.pth")]
    return str(max(found, key=lambda path: path.stat().st_mtime_ns)) if found else None
