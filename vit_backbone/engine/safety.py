"""What keeps a training run good: whole loads and writes, nothing overwritten, a stop on divergence."""

import os
import time
from pathlib import Path
from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import CheckpointHook, Hook
from mmengine.optim import AmpOptimWrapper
from mmengine.runner import Runner

from ..datasets.detection.dataset import forget_dataset
from ..errors import InputError
from ..files import atomic_path
from ..formats.heads import NOTICE_ENTRY, is_head_file, notice_of
from ..models.bev.choice import AnyBEVModel
from ..models.fusion.planner import Planner
from .configs import walk
from .devices import DeviceRunner
from .fine_tuning import CLASSES_ENTRY
from .head_start import fit_classes, start_from_head
from .internals import config_tree
from .loading import count_matches, fit_names
from .work_folder import WorkFolder

_AMP_PATIENCE = 20  # steps; the loss scaler skips an occasional overflow by itself
_ADVICE = "Earlier checkpoints are kept. Lower the learning rate, add warm-up or clip_grad, and --resume."


def _frame_model(model: torch.nn.Module) -> AnyBEVModel | Planner | None:
    return next((part for part in model.modules() if isinstance(part, AnyBEVModel | Planner)), None)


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


class WholeLoad(Hook):
    """Runs before any other hook sees a checkpoint."""

    priority = "HIGHEST"

    def __init__(self, source: str) -> None:
        self.source = source

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        model = getattr(runner.model, "module", runner.model)
        state, old_classes = fit_names(checkpoint, model), (checkpoint.get("meta") or {}).get(CLASSES_ENTRY)
        if old_classes and isinstance(bev := _frame_model(model), AnyBEVModel):
            fit_classes(state, old_classes, model.state_dict(), bev.spec.classes)
        matches, total = count_matches(state, model, self.source)
        runner.logger.info(f"{self.source} holds {matches} of the model's {total} tensors.")


class SafeRunner(DeviceRunner):
    """mmengine writes checkpoints in place, and over any run or config that the work folder holds."""

    folder: WorkFolder
    resume_from: str | None = None  # kept out of the config, which is saved and may be resumed again
    saved_config: Path | None = None
    earlier_run: Path | None = None  # where this run put what the work folder held
    notice = ""  # of the weights that the run started from, which its checkpoints inherit
    _training = False
    _last_start = 0  # the second in which this process last started a run

    def setup_env(self, env_cfg: dict) -> None:
        """mmengine names a run's log by the second, so two runs in one second would write to one file."""
        time.sleep(min(max(SafeRunner._last_start + 1 - time.time(), 0), 1))
        super().setup_env(env_cfg)
        SafeRunner._last_start = int(time.time())

    def dump_config(self) -> None:
        """Put off until the data and the weights have loaded, so that a failed start changes nothing."""

    def load_or_resume(self) -> None:
        source = self.resume_from or self.cfg.get("load_from")
        self.register_hook(WholeLoad(source))
        self.notice = notice_of(source) if _frame_model(self.model) else ""
        if self.notice:
            self.logger.info(self.notice)
        if self.resume_from is None:
            super().load_or_resume()
        else:
            self.resume(self.resume_from)
            self._forget_other_folders()
        forget_dataset()
        if dist.is_main_process():
            if self._training:
                self._set_aside()
            self._save_config()

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> Any:
        if self.resume_from is None and is_head_file(filename) and (model := _frame_model(self.model)):
            self.logger.info(start_from_head(model, filename))
            return {}
        return super().load_checkpoint(filename, *args, **kwargs)

    def build_param_scheduler(self, scheduler: Any) -> Any:
        """A phase that would begin after a short run's end is left out. mmengine raises an error for it."""

        def is_reached(phase: Any) -> bool:
            if not isinstance(phase, dict) or "end" in phase or not phase.get("begin"):
                return True
            return phase["begin"] < (self.max_epochs if phase.get("by_epoch", True) else self.max_iters)

        return super().build_param_scheduler(
            list(filter(is_reached, scheduler)) if isinstance(scheduler, list) else scheduler
        )

    def _forget_other_folders(self) -> None:
        """A checkpoint holds the path of the best one so far, which mmengine deletes once it is beaten."""
        for key, path in list(self.message_hub.runtime_info.items()):
            if key.startswith("best_ckpt") and path and "://" not in path:
                here = self.folder.checkpoint_folder / Path(path).name
                self.message_hub.update_info(key, os.path.abspath(here))

    def _set_aside(self) -> None:
        if self.resume_from and "://" in self.resume_from:
            return
        resumed = Path(self.resume_from or "")
        if (
            self.resume_from
            and resumed.absolute().parent.resolve() == self.folder.checkpoint_folder.resolve()
        ):
            moved = self.folder.set_aside_later_checkpoints(resumed)
        else:
            # A config's text has a line with the path of each file that it was read from.
            bases = set((self.cfg.text or "").splitlines()) - {os.path.abspath(self.cfg.filename or "")}
            moved = self.folder.set_aside_run(self.log_dir, bases)
        if not moved:
            return
        self.earlier_run = next(iter(moved.values())).parent
        self.logger.warning(f"Moved the checkpoints that were in the way to {self.earlier_run}.")
        now_at = {os.path.realpath(old): os.path.abspath(new) for old, new in moved.items()}
        for _, node in walk(config_tree(self.cfg)):  # such as a `load_from` that was among them
            for key in {"load_from", "pretrained", "checkpoint"} & set(node):
                if isinstance(node[key], str):
                    node[key] = now_at.get(os.path.realpath(node[key]), node[key])
        for hook in self.hooks:  # KeepHeads was built before the move, and reads its file after it
            if isinstance(path := getattr(hook, "checkpoint", None), str):
                hook.checkpoint = now_at.get(os.path.realpath(path), path)

    def _save_config(self) -> None:
        name = Path(self.cfg.filename).stem if self.cfg.filename else self.timestamp
        self.saved_config = self.folder.save_config(self.cfg.pretty_text, name, self.log_dir)
        self.logger.info(f"This run's config is saved as {self.saved_config}.")

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise InputError(f"The weights are not finite at step {self.iter + 1}. {_ADVICE}")
        if isinstance(model := _frame_model(self.model), AnyBEVModel):
            kwargs["meta"] = (kwargs.get("meta") or {}) | {CLASSES_ENTRY: list(model.spec.classes)}
        if self.notice:
            kwargs["meta"] = (kwargs.get("meta") or {}) | {NOTICE_ENTRY: self.notice}
        if "://" in str(out_dir) or not dist.is_main_process():
            super().save_checkpoint(out_dir, filename, *args, **kwargs)
            return
        with atomic_path(Path(out_dir, filename)) as scratch:
            super().save_checkpoint(str(scratch.parent), scratch.name, *args, **kwargs)

    def train(self) -> torch.nn.Module:
        self._training = True
        self.register_hook(FiniteLoss())
        for hook in self.hooks:
            if isinstance(hook, CheckpointHook) and hook.max_keep_ckpts == 1:
                hook.max_keep_ckpts = 2
                self.logger.info(
                    "Keeping 2 checkpoints: mmengine deletes the oldest before it writes the next."
                )
        return super().train()
