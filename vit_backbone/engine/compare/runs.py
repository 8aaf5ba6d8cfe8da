"""Training, scoring and building the detectors that `compare` sets side by side."""

import copy
import json
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from mmengine.runner import Runner

from ...errors import InputError
from ...files import read_json, read_text
from .. import running
from ..configs import load_config
from ..folder_dataset import use_folder
from ..kinds import DETECTOR, adopt, kind_of
from ..loading import load_strictly, open_trained
from ..work_folder import WorkFolder


def check_comparable(cfg: Config) -> None:
    if (kind := kind_of(cfg)) is not DETECTOR:
        raise InputError(f"compare is for mmdet's 2D detectors, and this config holds a {kind.name}.")
    for key in ("train_dataloader", "test_dataloader"):
        if not cfg.get(key):
            raise InputError(f"compare trains and scores the config, so it needs a {key}.")


def _on_its_own(cfg: Config) -> Config:
    """mmengine keeps one visualiser of each name, which would go on logging into the first run's folder."""
    cfg = copy.deepcopy(cfg)
    name = uuid.uuid4().hex[:8]
    cfg.visualizer = {"type": "Visualizer", **(cfg.get("visualizer") or {}), "name": name}
    cfg.experiment_name = name
    return cfg


def train_and_score(cfg: Config, data: str, folder: Path, seed: int, amp: bool | str) -> dict[str, float]:
    """Go on from the folder's latest checkpoint. The test split's boxes stay in the folder."""
    cfg = _on_its_own(cfg)
    cfg.merge_from_dict({"randomness.seed": seed, "default_hooks.checkpoint.save_last": True})
    cfg.merge_from_dict({"default_hooks.logger.log_metric_by_epoch": False})
    cfg.default_hooks.checkpoint.setdefault("type", "CheckpointHook")
    cfg.default_hooks.logger.setdefault("type", "LoggerHook")
    cfg.default_hooks.checkpoint.pop("out_dir", None)  # or runs of one name would share it
    running.train(cfg, str(folder), data, "auto", amp)
    cfg = _on_its_own(cfg)
    cfg.test_evaluator.update(outfile_prefix=str(folder / "boxes"), format_only=False)
    scores = running.test(cfg, _checkpoint(cfg, folder), str(folder))
    return {
        key.removeprefix("coco/"): float(value) for key, value in scores.items() if key.startswith("coco/")
    }


def _checkpoint(cfg: Config, folder: Path) -> str:
    template = cfg.default_hooks.checkpoint.get("filename_tmpl")
    if (latest := WorkFolder(folder, None, template).latest_checkpoint()) is None:
        raise InputError(f"{folder} holds no checkpoint. Delete the folder, and that run is trained again.")
    return latest


def keep_defaults_of(cfg: Config, folder: Path) -> None:
    """A further seed must train the model that a finished run trained, whatever today's defaults are."""
    open_trained(_checkpoint(cfg, folder)).complete(cfg)


def learning_curves(folder: Path) -> dict[str, dict[int, float]]:
    """The loss and the validation mAP by step. Steps that a resumed run repeated count once."""
    curves: dict[str, dict[int, float]] = {"loss": {}, "coco/bbox_mAP": {}}
    for path in sorted(folder.glob("*/vis_data/scalars.json")):
        for line in read_text(path).splitlines():
            row = json.loads(line) if line.endswith("}") else {}  # a killed run may leave half a line
            for name in curves.keys() & row.keys():
                curves[name][row["step"]] = row[name]
    return {"loss": curves["loss"], "val_mAP": curves["coco/bbox_mAP"]}


class TrainedDetector:
    """A finished run: its model, its test images, and the boxes that it found in them."""

    def __init__(self, folder: Path, data: str, device: torch.device) -> None:
        cfg = load_config(str(WorkFolder(folder / "test").saved_configs()[0]))
        adopt(cfg, checkpoint := open_trained(_checkpoint(cfg, folder)))
        use_folder(cfg, data, checkpoint.classes)
        init_default_scope(cfg.get("default_scope") or "mmdet")
        self.model = revert_sync_batchnorm(MODELS.build(cfg.model))
        load_strictly(self.model, checkpoint)
        self.model.to(device).eval()
        self.dataset = Runner.build_dataloader(cfg.test_dataloader).dataset
        self.truth, self.boxes = read_json(folder / "boxes.gt.json"), read_json(folder / "boxes.bbox.json")

    @property
    def paths(self) -> dict[Any, str]:
        """Each test image's file, by its id."""
        entries = map(self.dataset.get_data_info, range(len(self.dataset)))
        return {entry["img_id"]: entry["img_path"] for entry in entries}

    def inference(self, index: int) -> Callable[[], Any]:
        """The model's work on one test image, without reading or resizing it."""
        batch = {key: [value] for key, value in self.dataset[index % len(self.dataset)].items()}
        return torch.no_grad()(lambda: self.model.test_step(batch))
