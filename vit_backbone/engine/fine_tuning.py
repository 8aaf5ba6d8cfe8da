"""Fitting a BEV or planning config to the head file, the checkpoint or the data that a run starts from."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

from mmengine.config import Config

from ..datasets.scenes.capture import CLASSES as GENERATED_CLASSES
from ..errors import InputError
from ..formats.heads import is_head_file, read_head
from ..geometry.boxes import NO_CLASS
from ..models.bev.spec import BEVSpec
from ..vit.model import DEFAULT_WEIGHTS
from .configs import dotted, kind, walk
from .frame_dataset import open_source

CLASSES_ENTRY = "bev_classes"  # in a checkpoint's metadata


def prepare_training(cfg: Config, resumed_meta: dict[str, Any]) -> None:
    """Check the backbone against any head file, and settle the classes."""
    known: Sequence[str] = ()
    if from_head := is_head_file(cfg.get("load_from")):
        known = head_meta(cfg, cfg.load_from)[CLASSES_ENTRY]
    if kind(cfg.model) != "BEVDetector":
        return
    _check_image_sizes(cfg)
    if CLASSES_ENTRY in resumed_meta:
        use_trained_classes(cfg, resumed_meta)
    elif not cfg.model.get("classes") or (from_head and not cfg.get("fixed_classes")):
        _set_classes(cfg, [*known, *_new_labels(cfg.train_dataloader.dataset, known)])


def head_meta(cfg: Config, path: str) -> dict[str, Any]:
    """A head file's classes, as a checkpoint's metadata has them. The config must have its backbone."""
    head, backbone = read_head(path), cfg.model.get("backbone") or {}
    stated = backbone.get("pretrained", DEFAULT_WEIGHTS), tuple(backbone.get("blocks", (-1,)))
    if kind(backbone) != "ViTFeatures" or stated != (head.weights, head.blocks):
        raise InputError(
            f"{path} reads another backbone's features. Set model.backbone to "
            f"dict(type='ViTFeatures', pretrained={head.weights!r}, blocks={head.blocks})."
        )
    return {CLASSES_ENTRY: getattr(head.spec, "classes", ())}


def _check_image_sizes(cfg: Config) -> None:
    size = tuple(cfg.model.get("image_size", BEVSpec.image_size))
    for name in ("train", "val", "test"):
        for path, node in walk(cfg.get(f"{name}_dataloader"), (f"{name}_dataloader",)):
            if kind(node) == "FrameDataset" and tuple(node.get("image_size", size)) != size:
                warnings.warn(
                    f"{dotted(path)}.image_size is {node['image_size']} and model.image_size {size}, so "
                    "predict would see other images than this run. Set them alike.",
                    stacklevel=2,
                )


def use_trained_classes(cfg: Config, meta: dict[str, Any]) -> None:
    """A checkpoint knows its classes, also where they came from the data and not from the config."""
    if (classes := meta.get(CLASSES_ENTRY)) and list(classes) != list(cfg.model.get("classes") or ()):
        _set_classes(cfg, classes)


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
    if not counts:
        raise InputError("The training data has no boxes, so nothing can be learned from it. Add them.")
    new, spellings = sorted(set(counts) - set(known)), {name.casefold(): name for name in known}
    for label in new:
        if (other := spellings.setdefault(label.strip().casefold(), label)) != label:
            raise InputError(f"{label!r} and {other!r} would be two classes. Spell them alike in the data.")
    return new


def _set_classes(cfg: Config, classes: Sequence[str]) -> None:
    cfg.model.classes = tuple(classes)
    for name in ("train", "val", "test"):
        for _, node in walk(cfg.get(f"{name}_dataloader")):
            if kind(node) == "FrameDataset":
                node["classes"] = tuple(classes)
