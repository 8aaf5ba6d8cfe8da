"""The kinds of model that a config can hold, and what the commands do differently for each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from mmengine.config import Config

from ..errors import InputError
from . import inference
from .classification import use_class_folders
from .configs import kind
from .folder_dataset import use_folder
from .frame_dataset import use_frames


@dataclass(frozen=True)
class ModelKind:
    name: str  # for messages
    # Points a config at a dataset's folder. The list holds the classes of a model that is already trained.
    use_data: Callable[[Config, str, list[str] | None], None]
    load: Callable[[Config, str], Any]  # a config and a checkpoint to a model that predicts
    classes_from_data: bool = False  # its config does not name them, so `use_data` runs without --data too


def _use_frames(cfg: Config, path: str, classes: list[str] | None) -> None:
    use_frames(cfg, path)


def _only_its_own_tools(*_: Any) -> NoReturn:
    raise InputError(
        "This config is for mmseg or mmdet3d. `train` and `test` run it on the data that it names, without "
        "--data; to predict, use that library's own tools."
    )


DETECTOR = ModelKind("2D detector", use_folder, inference.ImageDetector)
CLASSIFIER = ModelKind("classifier", use_class_folders, inference.load_classifier, classes_from_data=True)
BEV = ModelKind("BEV model", _use_frames, inference.load_frame_model)
PLANNER = ModelKind("planner", _use_frames, inference.load_frame_model)
OTHER_LIBRARY = ModelKind("model of mmseg or mmdet3d", _only_its_own_tools, _only_its_own_tools)
_BY_TYPE = {"ViTClassifier": CLASSIFIER, "BEVDetector": BEV, "WaypointPlanner": PLANNER}


def kind_of(cfg: Config) -> ModelKind:
    """A model that is neither ours, mmseg's nor mmdet3d's is taken to be an mmdet detector."""
    if kind(cfg.model.get("data_preprocessor") or {}) in ("SegDataPreProcessor", "Det3DDataPreprocessor"):
        return OTHER_LIBRARY
    return _BY_TYPE.get(kind(cfg.model), DETECTOR)
