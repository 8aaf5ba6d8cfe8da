"""Fitting a BEV or planning config to the weights and the data that a run starts from."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from mmengine.config import Config

from ..datasets.scenes.capture import CLASSES as GENERATED_CLASSES
from ..errors import InputError
from ..formats.checkpoint import Checkpoint
from ..geometry.boxes import NO_CLASS
from ..models.bev.records import VEHICLES, is_vehicle
from .configs import kind, walk
from .frame_dataset import frame_datasets, open_source


def choose_classes(cfg: Config, start: Checkpoint | None) -> None:
    """For a new run: any head file's classes, then the data's, unless the config has the say."""
    known = (start.classes or []) if start and start.is_head else []
    if not cfg.model.get("classes") or (known and not cfg.get("fixed_classes")):
        use_classes(cfg, [*known, *_new_labels(cfg.train_dataloader.dataset, known)])
    if any(kind(node) == "VehicleMapHead" for _, node in walk(cfg.model)):
        _check_vehicles(cfg)


def _check_vehicles(cfg: Config) -> None:
    if any(map(is_vehicle, cfg.model.classes)) or not any(frame_datasets(cfg, ["train"])):
        return
    if not any(map(is_vehicle, _new_labels(cfg.train_dataloader.dataset, cfg.model.classes))):
        raise InputError(
            f"VehicleMapHead would learn an empty map: no label is one of {', '.join(VEHICLES)}. Give the "
            "dataset a rename to one of these, or take that head out."
        )


def check_same_classes(
    cfg: Config, stated: Sequence[str], resumed: Checkpoint, started_trained: bool
) -> None:
    """A run that started from a head took the head's classes and the data's, whatever its config says."""
    trained = resumed.classes or []
    added = set(stated) - set(trained) if trained else set()
    has_fewer = stated and set(stated) < set(trained) and not started_trained
    if has_fewer or (added and added & set(_new_labels(cfg.train_dataloader.dataset, trained))):
        raise InputError(
            f"{resumed.source} cannot be resumed: model.classes was {trained} and is {list(stated)}. "
            f"To start a new run from it, leave out --resume and add --cfg-options load_from={resumed.source}"
        )


def use_classes(cfg: Config, classes: Sequence[str]) -> None:
    cfg.model.classes = tuple(classes)
    for node in frame_datasets(cfg):
        node["classes"] = tuple(classes)


def _new_labels(dataset: dict[str, Any], known: Sequence[str]) -> list[str]:
    counts = Counter[str]()
    for _, node in walk(dataset):
        if kind(node) == "FrameDataset" and node.get("generate") is not None:
            counts.update(GENERATED_CLASSES)
        elif kind(node) == "FrameDataset":
            for record in open_source(node["path"], node.get("split"), node.get("box_layout")):
                renamed = node.get("rename") or {}
                counts.update(renamed.get(label, label) for label in record.annotations.labels.tolist())
    del counts[NO_CLASS]
    if not counts and not known:
        raise InputError("The training data has no boxes, so nothing can be learned from it. Add them.")
    new, spellings = sorted(set(counts) - set(known)), {name.casefold(): name for name in known}
    for label in new:
        if (other := spellings.setdefault(label.strip().casefold(), label)) != label:
            raise InputError(
                f"{label!r} and {other!r} would be two classes. Spell them alike, or join them with the "
                "dataset's rename. To keep both, list the classes, with fixed_classes=True."
            )
    return new
