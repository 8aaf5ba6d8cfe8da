"""Going on from a checkpoint under a config that may have changed since."""

import warnings
from typing import Any

from mmengine.config import Config
from mmengine.optim import OptimWrapperDict
from mmengine.runner import EpochBasedTrainLoop, Runner

from ..errors import InputError
from ..formats.checkpoint import Checkpoint
from ..formats.fingerprint import Fingerprint, changed_keys, describe_changes, fingerprint
from ..formats.migrations import optimised_names_of_version_1
from ..models.architecture import is_free_setting
from ..vit.weights.sources import without_wrappers
from .data_digest import data_digest

_SCHEDULE = ("optim_wrapper.", "param_scheduler.", "train_cfg.max_", "auto_scale_lr.")


def run_fingerprint(cfg: Config, architecture: dict[str, Any], runner: Runner) -> Fingerprint:
    settings = {
        key: cfg.get(key) for key in ("optim_wrapper", "param_scheduler", "auto_scale_lr", "train_cfg")
    }
    by_epoch = isinstance(runner.train_loop, EpochBasedTrainLoop)
    return fingerprint(
        settings
        | {
            "model": architecture,
            "data": data_digest(runner.train_dataloader.dataset, cfg.train_dataloader.dataset),
            "randomness.seed": runner.seed,
        }
        | {"steps an epoch": len(runner.train_dataloader) if by_epoch else None}
    )


def check_resumable(checkpoint: Checkpoint, now: Fingerprint, cfg: Config) -> bool:
    """Returns whether the optimiser's settings and the schedule are known to be those of the checkpoint."""
    if (
        "config" in checkpoint.meta
    ):  # mmengine executes this entry when it resumes. Its own checkpoints lack it.
        raise InputError(
            f"Resuming {checkpoint.source} would run the code in its meta['config']. Use load_from."
        )
    if checkpoint.is_head or "message_hub" not in checkpoint.content:
        raise InputError(f"{checkpoint.source} holds only weights, so it cannot be resumed. Use load_from.")
    if not (old := checkpoint.fingerprint):
        return False
    changed, advice = (
        changed_keys(old, now),
        (
            f"To start a new run from its weights, leave out --resume and add "
            f"--cfg-options load_from={checkpoint.source}"
        ),
    )
    if "data" in changed:
        raise InputError(
            f"{checkpoint.source} was trained on other data: the images or labels of {_data_name(cfg)} "
            f"differ, or have changed since. {advice}"
        )
    fixed = ["optim_wrapper.optimizer.type", "steps an epoch", "train_cfg.type", "train_cfg.by_epoch"]
    fixed += ["randomness.seed"] * ((cfg.get("randomness") or {}).get("seed") is not None)
    if refused := [k for k in changed if k in fixed or (k.startswith("model.") and not is_free_setting(k))]:
        raise InputError(
            f"{checkpoint.source} cannot be resumed: {describe_changes(refused, old, now)}. {advice}"
        )
    return not any(key.startswith(_SCHEDULE) or ".frozen_" in key for key in changed)


def _data_name(cfg: Config) -> str:
    named = fingerprint({"train_dataloader": cfg.train_dataloader}).items()
    return ", ".join(path for key, path in named if key.endswith(("root", ".path"))) or "train_dataloader"


def _by_name(value: Any, runner: Runner) -> list[Any]:
    """One entry for each optimiser, of something that is a dict of them only if there are several."""
    several = isinstance(runner.optim_wrapper, OptimWrapperDict)
    return [value[name] for name in runner.optim_wrapper.keys()] if several else [value]  # noqa: SIM118


def optimised_names(runner: Runner) -> list[list[str]]:
    """Each optimiser's parameters, in the order in which its state counts them."""
    names = {parameter: without_wrappers(name) for name, parameter in runner.model.named_parameters()}
    return [
        [
            names.get(parameter, "")
            for group in wrapper.optimizer.param_groups
            for parameter in group["params"]
        ]
        for wrapper in _by_name(runner.optim_wrapper, runner)
    ]


def resume(runner: Runner, checkpoint: Checkpoint, same_schedule: bool) -> None:
    """Under another schedule, each parameter keeps its moments, and gets the config's rate for this step."""
    if same_schedule:
        runner.resume(checkpoint.source)
        return
    runner.resume(checkpoint.source, resume_optimizer=False, resume_param_scheduler=False)
    if "optimizer" in checkpoint.content:
        _load_moments(runner, checkpoint)
    for schedulers in _by_name(runner.param_schedulers, runner) if runner.param_schedulers else ():
        _run_up_to_now(schedulers, runner)


def _load_moments(runner: Runner, checkpoint: Checkpoint) -> None:
    now = optimised_names(runner)
    before = checkpoint.optimised_names or [
        optimised_names_of_version_1(names, checkpoint.state) if checkpoint.is_version_1 else names
        for names in now
    ]
    states = _by_name(checkpoint.content["optimizer"], runner)
    for wrapper, stored, old, new in zip(_by_name(runner.optim_wrapper, runner), states, before, now):
        if sum(len(group["params"]) for group in stored["param_groups"]) != len(old):
            raise InputError(
                f"{checkpoint.source} trained other parameters. Use the config in its work folder."
            )
        moments = {old[index]: own for index, own in stored["state"].items()}
        kept = {index: moments[name] for index, name in enumerate(new) if name in moments}
        scaler = {"loss_scaler": stored["loss_scaler"]} if "loss_scaler" in stored else {}
        fresh = wrapper.state_dict()
        wrapper.load_state_dict(fresh | {"state": kept} | (scaler if "loss_scaler" in fresh else {}))


def _run_up_to_now(schedulers: list[Any], runner: Runner) -> None:
    if any(getattr(scheduler, "need_val_args", False) for scheduler in schedulers):
        raise InputError(
            "A schedule that follows the scores cannot change on the way. Undo that, or use load_from."
        )
    by_epoch = isinstance(runner.train_loop, EpochBasedTrainLoop)
    steps_an_epoch = len(runner.train_dataloader) if by_epoch else runner.iter + 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the optimiser has not stepped yet
        for step in range(1, min(runner.iter, runner.max_iters - 1) + 1):
            for scheduler in schedulers:
                if not scheduler.by_epoch or step % steps_an_epoch == 0:
                    scheduler.step()
