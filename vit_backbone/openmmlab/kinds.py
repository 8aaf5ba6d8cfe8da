"""The kinds of model that a config can hold, and what the commands do differently for each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mmengine.config import Config

from . import inference
from .bev import use_frames
from .classification import use_class_folders
from .folder_dataset import use_folder


@dataclass(frozen=True)
class ModelKind:
    name: str  # for messages
    # Points a config at a dataset's folder. The list holds the classes of a model that is already trained.
    use_data: Callable[[Config, str, list[str] | None], None]
    load: Callable[[Config, str], Any]  # a config and a checkpoint to a model that predicts
    classes_from_data: bool = False  # its config does not name them, so `use_data` runs without --data too


def _use_frames(cfg: Config, path: str, classes: list[str] | None) -> None:
    use_frames(cfg, path)


DETECTOR = ModelKind("2D detector", use_folder, inference.ImageDetector)
CLASSIFIER = ModelKind("classifier", use_class_folders, inference.load_classifier, classes_from_data=True)
BEV = ModelKind("BEV model", _use_frames, inference.load_frame_model)
PLANNER = ModelKind("planner", _use_frames, inference.load_frame_model)
_BY_TYPE = {"ViTClassifier": CLASSIFIER, "BEVDetector": BEV, "WaypointPlanner": PLANNER}


def kind_of(cfg: Config) -> ModelKind:
    """Any model that is not one of ours is taken to be an mmdet detector."""
    stated = cfg.model.get("type")
    return _BY_TYPE.get(getattr(stated, "__name__", stated), DETECTOR)
