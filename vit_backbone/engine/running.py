"""Training and testing with mmengine's Runner."""

import os
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.model import MMDistributedDataParallel
from mmengine.registry import MODEL_WRAPPERS

from ..errors import InputError
from ..formats.heads import is_head_file
from ..vit.weights.sources import load_checkpoint_meta
from .augmented_test import use_augmented_views
from .configs import require_mmdet
from .devices import use_mixed_precision
from .fine_tuning import head_meta, prepare_training, use_trained_classes
from .frame_dataset import open_source, use_frames
from .kinds import BEV, DETECTOR, PLANNER, kind_of
from .loading import load_strictly, trained_classes
from .safety import SafeRunner
from .work_folder import WorkFolder


@MODEL_WRAPPERS.register_module()
class CPUDistributedDataParallel(MMDistributedDataParallel):
    """mmengine always passes a GPU index, which torch refuses for a model on the CPU."""

    def __init__(self, module: torch.nn.Module, device_ids: Any = None, **kwargs: Any) -> None:
        super().__init__(module, **kwargs)


def _work_dir(cfg: Config, given: str | None) -> str:
    if given:
        return os.path.expanduser(given)
    if not (stated := cfg.get("work_dir")):
        return str(Path("work_dirs", Path(cfg.filename).stem))
    # A run's saved config states the folder it was written in, which may since have been copied or moved.
    home = Path(cfg.filename or ".").parent
    return str(home) if cfg.filename and WorkFolder(home).was_called(stated) else stated


def _work_folder(cfg: Config, path: str) -> WorkFolder:
    hook = (cfg.get("default_hooks") or {}).get("checkpoint") or {}
    apart = hook.get("out_dir") not in (None, os.path.abspath(path))
    checkpoints = Path(hook["out_dir"], Path(os.path.abspath(path)).name) if apart else None
    return WorkFolder(path, checkpoints, hook.get("filename_tmpl"))


def _runner(cfg: Config, folder: WorkFolder) -> SafeRunner:
    if cfg.get("default_scope") == "mmdet":
        require_mmdet()
    cfg.work_dir, cfg.launcher = str(folder.path), "none"
    if (cfg.get("model_wrapper_cfg") or {}).get("type") == "CPUDistributedDataParallel":
        cfg.model_wrapper_cfg = None  # saved by an earlier run
    if "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ:  # started by torchrun
        cfg.launcher = "pytorch"
        if not torch.cuda.is_available():
            torch.distributed.init_process_group("gloo")
            cfg.model_wrapper_cfg = {
                "type": "CPUDistributedDataParallel",
                "broadcast_buffers": False,
                "find_unused_parameters": cfg.get("find_unused_parameters", False),
            }
    folder.create()
    runner = SafeRunner.from_cfg(cfg)
    runner.folder = folder
    return runner


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _use_data(cfg: Config, data: str | None, classes: list[str] | None = None) -> None:
    kind = kind_of(cfg)
    if data:
        kind.use_data(cfg, _absolute(data), classes)
    elif kind.classes_from_data:
        kind.use_data(cfg, cfg.train_dataloader.dataset.root, classes)


def _use_box_layout(cfg: Config, layout: str | None, two_sources: bool = False) -> None:
    """Of two sources, only one that does not open without the layout gets it."""
    if layout and (kind := kind_of(cfg)) not in (BEV, PLANNER):
        raise InputError(f"--box-layout is for BEV models and planners, not a {kind.name}. Leave it out.")
    for name in ("train", "val", "test") if layout else ():
        if loader := cfg.get(f"{name}_dataloader"):
            if two_sources:
                with suppress(InputError):
                    open_source(loader.dataset.path, loader.dataset.get("split"), None)
                    continue
            loader.dataset.box_layout = layout


def train(
    cfg: Config,
    work_dir: str | None = None,
    data: str | None = None,
    resume: str | None = None,
    amp: bool | str = False,
    val_data: str | None = None,
    box_layout: str | None = None,
) -> SafeRunner:
    """`resume` is a checkpoint, or "auto" for the latest one in the work folder. `amp` names a dtype."""
    reads_frames = (kind := kind_of(cfg)) in (BEV, PLANNER)
    if val_data and not reads_frames:
        raise InputError(f"--val-data is for BEV models and planners, not a {kind.name}. Leave it out.")
    if amp:
        use_mixed_precision(cfg, "float16" if amp is True else amp)
    folder = _work_folder(cfg, _work_dir(cfg, work_dir))
    with folder.locked() if os.environ.get("RANK", "0") == "0" else nullcontext():
        latest = _checkpoint_to_resume(cfg, folder, resume)
        meta = load_checkpoint_meta(Path(latest)) if latest and "://" not in latest else {}
        if val_data:
            use_frames(cfg, _absolute(val_data), ("val", "test"))
            if data:
                use_frames(cfg, _absolute(data), ("train",))
        else:
            _use_data(cfg, data, trained_classes(meta))
        _use_box_layout(cfg, box_layout, two_sources=bool(val_data))
        if reads_frames:
            prepare_training(cfg, meta)
        if "config" in meta:  # mmengine executes this entry when it resumes. Its own checkpoints lack it.
            raise InputError(f"Resuming {latest} would run the code in its meta['config']. Use load_from.")
        # Proves the file whole and free of code. On an old torch, mmengine would run whatever it holds.
        if cfg.get("load_from") and "://" not in cfg.load_from and not is_head_file(cfg.load_from):
            load_checkpoint_meta(Path(cfg.load_from).expanduser())
        runner = _runner(cfg, folder)
        runner.resume_from = latest
        runner.train()
    return runner


def _checkpoint_to_resume(cfg: Config, folder: WorkFolder, resume: str | None) -> str | None:
    """With nothing to resume yet, the run starts as its config says."""
    if resume is None and cfg.get("resume"):
        resume = cfg.get("load_from") or "auto"
    latest = folder.latest_checkpoint() if resume == "auto" else resume
    if resume is not None:
        cfg.resume, cfg.load_from = bool(latest), None if latest else cfg.get("load_from")
    return latest


def test(
    cfg: Config,
    checkpoint: str,
    work_dir: str | None = None,
    data: str | None = None,
    tta: bool = False,
    box_layout: str | None = None,
) -> dict[str, float]:
    """`tta` merges a 2D detector's results over the config's `tta_pipeline`, or else over a mirror image."""
    return ready_to_test(cfg, checkpoint, work_dir, data, tta, box_layout).test()


def ready_to_test(
    cfg: Config,
    checkpoint: str,
    work_dir: str | None = None,
    data: str | None = None,
    tta: bool = False,
    box_layout: str | None = None,
) -> SafeRunner:
    """A runner whose model holds the checkpoint, or will load the head file when it starts."""
    if tta and (kind := kind_of(cfg)) is not DETECTOR:
        raise InputError(f"--tta is for 2D detectors, and this config holds a {kind.name}. Leave it out.")
    meta = head_meta(cfg, checkpoint) if is_head_file(checkpoint) else load_checkpoint_meta(Path(checkpoint))
    _use_data(cfg, data, trained_classes(meta))
    _use_box_layout(cfg, box_layout)
    if kind_of(cfg) is BEV:
        use_trained_classes(cfg, meta)
    cfg.resume, cfg.load_from = False, checkpoint
    merging = use_augmented_views(cfg) if tta else None
    runner = _runner(cfg, WorkFolder(Path(_work_dir(cfg, work_dir), "test")))
    if not is_head_file(checkpoint):  # the runner loads a head, and refuses one that does not fit
        load_strictly(runner.model, checkpoint)
    if merging is not None:
        runner.register_hook(merging)
    return runner
