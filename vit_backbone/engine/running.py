"""Training and testing with mmengine's Runner."""

import copy
import os
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.model import MMDistributedDataParallel
from mmengine.registry import MODEL_WRAPPERS

from ..errors import InputError
from ..formats.checkpoint import Checkpoint
from ..models.architecture import architecture_of, fill_in
from ..models.backbones.normalisation import check_preprocessors
from .augmented_test import use_augmented_views
from .configs import LiteralConfig, require_mmdet
from .devices import use_mixed_precision
from .fine_tuning import check_same_classes, choose_classes, use_classes
from .folder_dataset import refuse_a_fifth_of_other_data
from .frame_dataset import open_source, use_frames, use_image_size
from .held_out import keep_scoring_apart, refuse_training_frames
from .kinds import BEV, DETECTOR, adopt, adopt_to_predict, kind_of
from .loading import load_strictly, open_trained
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


def _runner(cfg: Config, folder: WorkFolder, start: Checkpoint | None) -> SafeRunner:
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
    architecture = architecture_of(cfg.model)
    fill_in(cfg.model, architecture)  # so that the saved config outlives today's defaults
    if kind_of(cfg) is BEV:
        use_image_size(cfg, architecture["image_size"])
        use_classes(cfg, cfg.model.classes)
    folder.create()
    runner = SafeRunner.from_cfg(LiteralConfig.of(cfg))
    check_preprocessors(runner.model)
    runner.folder, runner.start, runner.architecture = folder, start, architecture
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
    if layout and not (kind := kind_of(cfg)).reads_frames:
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
    reads_frames = (kind := kind_of(cfg)).reads_frames
    if val_data and not reads_frames:
        raise InputError(f"--val-data is for BEV models and planners, not a {kind.name}. Leave it out.")
    if amp:
        use_mixed_precision(cfg, "float16" if amp is True else amp)
    folder = _work_folder(cfg, _work_dir(cfg, work_dir))
    with folder.locked() if os.environ.get("RANK", "0") == "0" else nullcontext():
        starts_trained, stated_classes = bool(cfg.get("load_from")), cfg.model.get("classes") or ()
        latest = _checkpoint_to_resume(cfg, folder, resume)
        source = latest or cfg.get("load_from")
        start = open_trained(source) if source else None
        if start and latest:
            adopt(cfg, start)
        if val_data:
            for key in () if cfg.get("val_dataloader") else ("cfg", "dataloader", "evaluator"):
                cfg[f"val_{key}"] = copy.deepcopy(cfg.get(f"test_{key}"))
            if data:
                use_frames(cfg, _absolute(data), ("train",))
            use_frames(cfg, _absolute(val_data), ("val", "test"))
        else:
            _use_data(cfg, data, start.classes if start and latest else None)
        _use_box_layout(cfg, box_layout, two_sources=bool(val_data))
        if reads_frames:
            keep_scoring_apart(cfg, asked_for=bool(val_data))
        if kind is BEV and start and latest:
            check_same_classes(cfg, stated_classes, start, starts_trained)
        elif kind is BEV:
            choose_classes(cfg, start)
        runner = _runner(cfg, folder, start)
        runner.resumes = bool(latest)
        del start  # the runner lets go of it once it is loaded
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
    trained = open_trained(checkpoint)
    kind = adopt_to_predict(cfg, trained)
    _use_data(cfg, data, trained.classes)
    _use_box_layout(cfg, box_layout)
    cfg.resume, cfg.load_from = False, checkpoint
    merging = use_augmented_views(cfg) if tta else None
    runner = _runner(cfg, WorkFolder(Path(_work_dir(cfg, work_dir), "test")), trained)
    if kind.reads_frames:
        refuse_training_frames(cfg, "test", runner.test_dataloader.dataset, trained.training_frames)
    elif data:
        refuse_a_fifth_of_other_data(cfg, runner.test_dataloader.dataset, trained)
    if not trained.is_head:  # the runner loads a head, and refuses one that does not fit
        load_strictly(runner.model, trained)
    if merging is not None:
        runner.register_hook(merging)
    return runner
