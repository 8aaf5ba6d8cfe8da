"""The kinds of model that a config can hold, and what the commands do differently for each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from mmengine.config import Config

from ..errors import InputError
from ..formats.checkpoint import Checkpoint
from ..formats.fingerprint import changed_keys, describe_changes, fingerprint
from ..models.architecture import architecture_of, check_registered, is_free_setting
from . import classification, fine_tuning, folder_dataset, inference
from .classification import use_class_folders
from .configs import kind
from .folder_dataset import use_folder
from .frame_dataset import use_frames
from .routes import load_route_follower

_GRID = ("reach", "cell", "heights", "x_range", "y_range")  # without a view transform, they only bound boxes
_FREE_IN_PREDICTION = (
    *("image_size", "pad_size_divisor", "check_input", "upright", "temporal", "freeze_backbone", "risk"),
    *("pretrained", "init_cfg", "classes"),  # the checkpoint replaces these
    *("num_classes", "num_things_classes", "num_stuff_classes", "num_queries"),  # its shapes show these
)


@dataclass(frozen=True)
class ModelKind:
    name: str  # for messages
    # Points a config at a dataset's folder. The list holds the classes of a model that is already trained.
    use_data: Callable[[Config, str, list[str] | None], None]
    load: Callable[[Config, Checkpoint], Any]  # to a model that predicts
    use_classes: Callable[[Config, list[str]], None] = lambda cfg, classes: None  # those of a trained model
    classes_from_data: bool = False  # its config does not name them, so `use_data` runs without --data too

    @property
    def reads_frames(self) -> bool:
        return self.use_data is _use_frames


def _use_frames(cfg: Config, path: str, classes: list[str] | None) -> None:
    use_frames(cfg, path)


def _only_its_own_tools(*_: Any) -> NoReturn:
    raise InputError(
        "This config is for mmseg or mmdet3d. `train` and `test` run it on the data that it names, without "
        "--data; to predict, use that library's own tools."
    )


DETECTOR = ModelKind("2D detector", use_folder, inference.ImageDetector, folder_dataset.use_trained_classes)
CLASSIFIER = ModelKind(
    "classifier",
    use_class_folders,
    inference.load_classifier,
    classification.use_trained_classes,
    classes_from_data=True,
)
BEV = ModelKind("BEV model", _use_frames, inference.load_frame_model, fine_tuning.use_classes)
PLANNER = ModelKind("planner", _use_frames, inference.load_frame_model)
ROUTE_VLM = ModelKind("route follower", _use_frames, load_route_follower)
OTHER_LIBRARY = ModelKind("model of mmseg or mmdet3d", _only_its_own_tools, _only_its_own_tools)
_BY_TYPE = {
    "ViTClassifier": CLASSIFIER,
    "BEVDetector": BEV,
    "WaypointPlanner": PLANNER,
    "RouteVLM": ROUTE_VLM,
}


def kind_of(cfg: Config) -> ModelKind:
    """A model that is neither ours, mmseg's nor mmdet3d's is taken to be an mmdet detector."""
    if kind(cfg.model.get("data_preprocessor") or {}) in ("SegDataPreProcessor", "Det3DDataPreprocessor"):
        return OTHER_LIBRARY
    return _BY_TYPE.get(kind(cfg.model), DETECTOR)


def adopt(cfg: Config, checkpoint: Checkpoint) -> ModelKind:
    """In place, make a config describe a trained model: its classes, and all that it left to defaults."""
    checkpoint.complete(cfg)
    if checkpoint.classes:
        kind_of(cfg).use_classes(cfg, checkpoint.classes)
    return kind_of(cfg)


def adopt_to_predict(cfg: Config, checkpoint: Checkpoint) -> ModelKind:
    """The same. Weights can fit a config that gives them another meaning, such as other cells or anchors."""
    model_kind, stored = adopt(cfg, checkpoint), checkpoint.architecture
    if not stored or cfg.get("trust_config"):
        return model_kind
    old, new = (fingerprint({"model": model}) for model in (stored, architecture_of(cfg.model)))
    free = _FREE_IN_PREDICTION + _GRID * (stored.get("view") is None) + ("backbone",) * checkpoint.is_head
    if model_kind is ROUTE_VLM:  # its checkpoints hold only what learns
        free = tuple(key for key in free if key != "pretrained")
    if changed := [
        key
        for key in changed_keys(old, new)
        if (key in old and key in new) or key.split(".")[1] in _GRID
        if not is_free_setting(key) and not set(key.split(".")) & set(free)
    ]:
        raise InputError(
            f"{checkpoint.source} was trained with other settings: {describe_changes(changed, old, new)}. "
            "Use the config in its work folder. If you mean it, set trust_config=True in the config."
        )
    return model_kind


def config_in(checkpoint: Checkpoint) -> Config:
    """For one of our own models, which needs no pipeline."""
    if kind(checkpoint.architecture) not in _BY_TYPE:
        raise InputError(
            f"{checkpoint.source} needs the config in its work folder: --config, or config=. A pretrained "
            "classifier goes in --weights."
        )
    check_registered(checkpoint.architecture)
    return Config({"model": checkpoint.architecture})
