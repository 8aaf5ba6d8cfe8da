"""Training and testing with mmengine's Runner."""

import os
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.model import MMDistributedDataParallel
from mmengine.registry import MODEL_WRAPPERS
from mmengine.runner import Runner, load_checkpoint

from ..errors import InputError
from ..weights.sources import load_checkpoint_meta
from .bev import use_frames
from .classification import use_class_folders
from .configs import require_mmdet
from .devices import use_mixed_precision
from .folder_dataset import use_folder
from .safety import SafeRunner, latest_checkpoint

FRAME_MODELS = {"BEVDetector": "bev", "WaypointPlanner": "planner"}  # and the attribute that each wraps


@MODEL_WRAPPERS.register_module()
class CPUDistributedDataParallel(MMDistributedDataParallel):
    """mmengine always passes a GPU index, which torch refuses for a model on the CPU."""

    def __init__(self, module: torch.nn.Module, device_ids: Any = None, **kwargs: Any) -> None:
        super().__init__(module, **kwargs)


def _work_dir(cfg: Config, given: str | None) -> str:
    return given or cfg.get("work_dir") or str(Path("work_dirs", Path(cfg.filename).stem))


def _runner(cfg: Config, work_dir: str) -> SafeRunner:
    if cfg.get("default_scope") == "mmdet":
        require_mmdet()
    cfg.work_dir, cfg.launcher = work_dir, "none"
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
    return SafeRunner.from_cfg(cfg)


def _use_data(cfg: Config, data: str | None, classes: list[str] | None = None) -> None:
    path = data and os.path.abspath(os.path.expanduser(data))
    if cfg.model.type == "ViTClassifier":
        use_class_folders(cfg, path, classes)
    elif not path:
        return
    elif cfg.model.type in FRAME_MODELS:
        use_frames(cfg, path)
    else:
        use_folder(cfg, path, classes)


def train(
    cfg: Config,
    work_dir: str | None = None,
    data: str | None = None,
    resume: str | None = None,
    amp: bool | str = False,
) -> Runner:
    """`resume` is a checkpoint, or "auto" for the latest one in the work folder. `amp` names a dtype."""
    start = cfg.get("load_from")
    if resume is not None:
        cfg.resume, cfg.load_from = True, None if resume == "auto" else resume
    if amp:
        use_mixed_precision(cfg, "float16" if amp is True else amp)
    work_dir = _work_dir(cfg, work_dir)
    latest = cfg.get("resume") and (cfg.get("load_from") or latest_checkpoint(work_dir))
    if cfg.get("resume") and not latest:  # nothing to resume yet, so start as the config says
        cfg.resume, cfg.load_from = False, start
    meta = load_checkpoint_meta(Path(latest)) if latest and "://" not in latest else {}
    _use_data(cfg, data, list(meta.get("dataset_meta", {}).get("classes", ())) or None)
    if "config" in meta:  # mmengine executes this entry when it resumes. Its own checkpoints do not have it.
        raise InputError(f"Resuming {latest} would run the code in its meta['config']. Use load_from.")
    # On an old torch, mmengine's own loading would run whatever the file holds.
    if not latest and cfg.get("load_from") and torch.__version__ < "2.6" and "://" not in cfg.load_from:
        load_checkpoint_meta(Path(cfg.load_from))
    runner = _runner(cfg, work_dir)
    runner.resume_from = latest or None
    runner.train()
    return runner


def test(
    cfg: Config, checkpoint: str, work_dir: str | None = None, data: str | None = None
) -> dict[str, float]:
    classes = load_checkpoint_meta(Path(checkpoint)).get("dataset_meta", {}).get("classes")
    _use_data(cfg, data, list(classes) if classes else None)
    cfg.resume, cfg.load_from = False, checkpoint
    runner = _runner(cfg, str(Path(_work_dir(cfg, work_dir), "test")))  # spares the training run's config
    load_strictly(runner.model, checkpoint)
    return runner.test()


def load_strictly(model: torch.nn.Module, checkpoint: str) -> dict[str, Any]:
    """Load a trained model whole and return its metadata. mmengine would only log what does not fit."""
    meta = load_checkpoint_meta(Path(checkpoint))
    try:
        load_checkpoint(getattr(model, "module", model), checkpoint, map_location="cpu", strict=True)
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:400]
        raise InputError(
            f"{checkpoint} does not fit the config's model. Use the config in its work folder. {detail}"
        ) from error
    return meta
