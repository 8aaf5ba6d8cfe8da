"""What keeps a training run good: whole loads and writes, nothing overwritten, a stop on divergence."""

import os
import time
from pathlib import Path
from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import CheckpointHook, Hook
from mmengine.optim import AmpOptimWrapper
from mmengine.runner import Runner, load_state_dict

from ..datasets.detection.dataset import forget_dataset
from ..errors import InputError
from ..files import atomic_path
from ..formats.checkpoint import CLASSES_ENTRY, NOTICE_ENTRY, Checkpoint, checkpoint_entry
from ..formats.fingerprint import Fingerprint
from ..models.registry import BEVDetector
from . import resuming
from .configs import walk
from .devices import DeviceRunner
from .head_start import fit_classes, move_image_head, start_from_head
from .held_out import marks_of, refuse_training_frames
from .internals import config_tree
from .loading import count_matches, fit_names
from .work_folder import WorkFolder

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


class PlainSchedules(Hook):
    """A schedule's state may hold one of its methods, as OneCycleLR's does. Pickled, that would be code."""

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        for _, state in walk(checkpoint.get("param_schedulers")):
            for key in [key for key, value in state.items() if callable(value)]:
                del state[key]


class SafeRunner(DeviceRunner):
    """mmengine writes checkpoints in place, and over any run or config that the work folder holds."""

    folder: WorkFolder
    architecture: dict[str, Any]
    start: Checkpoint | None = None  # what it loads
    resumes = False  # kept out of the config, which is saved and may be resumed again
    saved_config: Path | None = None
    earlier_run: Path | None = None  # where this run put what the work folder held
    notice = ""  # of the weights that the run started from, which its checkpoints inherit
    _training = False
    _fingerprint: Fingerprint
    _training_frames: list[str]
    _now_at: dict[str, str] = {}  # the files that were set aside
    _last_start = 0  # the second in which this process last started a run

    def setup_env(self, env_cfg: dict) -> None:
        """mmengine names a run's log by the second, so two runs in one second would write to one file."""
        time.sleep(min(max(SafeRunner._last_start + 1 - time.time(), 0), 1))
        super().setup_env(env_cfg)
        SafeRunner._last_start = int(time.time())

    def dump_config(self) -> None:
        """Put off until the data and the weights have loaded, so that a failed start changes nothing."""

    def load_or_resume(self) -> None:
        if self._training:
            self._fingerprint = resuming.run_fingerprint(self.cfg, self.architecture, self)
            earlier = self.start.training_frames if self.start else ()
            self._training_frames = sorted({*earlier, *marks_of(self.train_dataloader.dataset)})
            if self.cfg.get("val_dataloader"):
                refuse_training_frames(self.cfg, "val", self.val_dataloader.dataset, self._training_frames)
        if (start := self.start) is not None:
            self.notice = start.notice
            if self.notice:
                self.logger.info(self.notice)
            if self.resumes:
                resuming.resume(self, start, resuming.check_resumable(start, self._fingerprint, self.cfg))
                self._forget_other_folders()
            else:
                self.load_checkpoint(start.source)
        self.start = None
        forget_dataset()
        dist.barrier()  # every process has read its files before any is moved
        if dist.is_main_process():
            if self._training:
                self._set_aside(start.source if start and self.resumes else None)
            self._save_config()
        self._follow_moved_files()

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> Any:
        """The run's start has been read already, by a reader that runs no code."""
        if (start := self.start) is None or filename != start.source:
            return super().load_checkpoint(filename, *args, **kwargs)
        model: Any = getattr(self.model, "module", self.model)
        if start.is_head:
            self.logger.info(start_from_head(model, self.architecture, start, whole=not self._training))
            return {}
        state = fit_names(start.content, model)
        if start.classes and isinstance(model, BEVDetector):
            move_image_head(state, model)
            fit_classes(state, start.classes, model)
        matches, total = count_matches(state, model, filename)
        self.logger.info(f"{filename} holds {matches} of the model's {total} tensors.")
        self.call_hook("after_load_checkpoint", checkpoint=start.content)
        load_state_dict(model, start.state, logger=self.logger)
        return start.content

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

    def _set_aside(self, resumed_from: str | None) -> None:
        if resumed_from and "://" in resumed_from:
            return
        resumed = Path(resumed_from or "")
        if resumed_from and resumed.absolute().parent.resolve() == self.folder.checkpoint_folder.resolve():
            moved = self.folder.set_aside_later_checkpoints(resumed)
        else:
            # A config's text has a line with the path of each file that it was read from.
            bases = set((self.cfg.text or "").splitlines()) - {os.path.abspath(self.cfg.filename or "")}
            moved = self.folder.set_aside_run(self.log_dir, bases)
        if not moved:
            return
        self.earlier_run = next(iter(moved.values())).parent
        self.logger.warning(f"Moved the checkpoints that were in the way to {self.earlier_run}.")
        self._now_at = now_at = {os.path.realpath(old): os.path.abspath(new) for old, new in moved.items()}
        for _, node in walk(config_tree(self.cfg)):  # such as a `load_from` that was among them
            for key in {"load_from", "pretrained", "checkpoint"} & set(node):
                if isinstance(node[key], str):
                    node[key] = now_at.get(os.path.realpath(node[key]), node[key])

    def _follow_moved_files(self) -> None:
        """KeepHeads was built before the move, and in every process reads its file after it."""
        dist.broadcast_object_list(shared := [self._now_at])
        for hook in self.hooks:
            if isinstance(path := getattr(hook, "checkpoint", None), str):
                hook.checkpoint = shared[0].get(os.path.realpath(path), path)

    def _save_config(self) -> None:
        name = Path(self.cfg.filename).stem if self.cfg.filename else self.timestamp
        self.saved_config = self.folder.save_config(self.cfg.pretty_text, name, self.log_dir)
        self.logger.info(f"This run's config is saved as {self.saved_config}.")

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        has_nan = any(buffer.isnan().any() for buffer in self.model.buffers())  # as a batch norm's may
        if has_nan or not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise InputError(f"The weights are not finite at step {self.iter + 1}. {_ADVICE}")
        ours: dict[str, Any] = checkpoint_entry(
            self.architecture, self._fingerprint, resuming.optimised_names(self), self._training_frames
        )
        if isinstance(model := getattr(self.model, "module", self.model), BEVDetector):
            ours[CLASSES_ENTRY] = list(model.classes)
        kwargs["meta"] = (
            (kwargs.get("meta") or {}) | ours | ({NOTICE_ENTRY: self.notice} if self.notice else {})
        )
        if "://" in str(out_dir) or not dist.is_main_process():
            super().save_checkpoint(out_dir, filename, *args, **kwargs)
            return
        with atomic_path(Path(out_dir, filename)) as scratch:
            super().save_checkpoint(str(scratch.parent), scratch.name, *args, **kwargs)

    def train(self) -> torch.nn.Module:
        self._training = True
        self.register_hook(FiniteLoss())
        self.register_hook(PlainSchedules())
        for hook in self.hooks:
            if isinstance(hook, CheckpointHook) and hook.max_keep_ckpts == 1:
                hook.max_keep_ckpts = 2
                self.logger.info(
                    "Keeping 2 checkpoints: mmengine deletes the oldest before it writes the next."
                )
        model = super().train()
        dist.barrier()  # no process goes on to read the last checkpoint before it is written
        return model
