"""A folder of labelled images as an mmdet dataset, and a config pointed at one."""

import json
import logging
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log
from mmengine.registry import DATASETS, METRICS

from ..datasets.class_names import check_class_list
from ..datasets.detection.checks import check_learnable, find_warnings
from ..datasets.detection.dataset import Dataset, open_dataset
from ..datasets.detection.records import EVERY_CLASS, Annotation
from ..datasets.images import read_image
from ..errors import InputError
from ..formats.checkpoint import Checkpoint
from .configs import dotted, kind, walk
from .data_digest import data_digest

_ASSIGNERS_THAT_IGNORE = ("MaxIoUAssigner", "ApproxMaxIoUAssigner", "ATSSAssigner")
_SCORED_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "instances")


def _with_our_reader(step: Any) -> Any:
    """OpenCV fills the missing part of a cut-off JPEG with grey, and `predict` must see the same pixels."""
    plain = isinstance(step, dict) and set(step) <= {"type", "backend_args", "to_float32", "_scope_"}
    if not plain or kind(step) != "LoadImageFromFile":
        return step
    return partial(_load, dtype=np.float32 if step.get("to_float32") else np.uint8)


def _load(results: dict, dtype: type) -> dict:
    image: np.ndarray = np.ascontiguousarray(read_image(results["img_path"])[..., ::-1], dtype)
    return results | {"img": image, "img_shape": image.shape[:2], "ori_shape": image.shape[:2]}


@DATASETS.register_module()
class DetectionFolder(BaseDataset):
    """Classes come from the data. `limit` keeps only the split's first images."""

    def __init__(
        self, root: str, split: str, limit: int | None = None, pipeline: Sequence = (), **kwargs: Any
    ) -> None:
        self.root, self.split, self.limit = root, split, limit
        check_class_list((kwargs.get("metainfo") or {}).get("classes"), "metainfo.classes")
        super().__init__(pipeline=[_with_our_reader(step) for step in pipeline], **kwargs)

    def load_data_list(self) -> list[dict]:
        dataset = open_dataset(self.root)
        split = dataset.split(self.split)
        self.held_out = split.held_out
        print_log(split.summary(), "current")
        if self.split == "train" and not self.test_mode:
            check_learnable(split)
        for warning in find_warnings(dataset, {self.split: split}):
            if warning not in dataset.reported:
                dataset.reported.add(warning)
                print_log(warning, "current", logging.WARNING)
        expected = self._metainfo.setdefault("classes", tuple(split.classes))
        used = {item.label for record in split.records for item in (*record.annotations, *record.degenerate)}
        if unknown := [name for i, name in enumerate(split.classes) if i in used and name not in expected]:
            raise InputError(
                f"{self.root} has the classes {unknown}, but the config knows only {list(expected)}. "
                f"Train with --data FOLDER, or {dataset.settings.advice('rename: {THEIRS: OURS}')}."
            )
        labels = {i: [list(expected).index(name)] for i, name in enumerate(split.classes) if i in used}
        labels[EVERY_CLASS] = list(range(len(expected)))
        as_coco = split.category_ids is not None
        if split.category_ids:
            self._metainfo["category_ids"] = split.category_ids
        records = split.records[: self.limit]
        ids = [record.image_id for record in records]
        own_ids = len(set(ids) - {None}) == len(ids) and len(set(map(type, ids))) == 1
        return [
            {
                "img_path": str(record.path),
                "img_id": record.image_id if own_ids else index,
                "height": record.height,
                "width": record.width,
                "instances": _instances(record.annotations, labels, as_coco),
                "degenerate_instances": _instances(record.degenerate if as_coco else (), labels, as_coco),
            }
            for index, record in enumerate(records)
        ]


def _instances(annotations: Sequence[Annotation], labels: dict[int, list[int]], as_coco: bool) -> list[dict]:
    """mmdet's form. With `as_coco`, scoring also gets each box as the file states it, like pycocotools."""
    return [
        {"bbox": list(item.box), "bbox_label": label, "ignore_flag": int(item.ignore)}
        | ({"mask": item.mask} if item.mask else {})
        | ({"area": item.area} if item.area else {})
        | ({"unclipped_bbox": item.unclipped} if item.unclipped and as_coco else {})
        for item in annotations
        for label in labels[item.label]
    ]


@METRICS.register_module(name="FolderMetric")
def _folder_metric(**kwargs: Any) -> Any:
    from ..evaluation.detection import FolderMetric

    return FolderMetric(**kwargs)


def _ignore_regions(model: dict) -> None:
    """mmdet's assigners take an ignored region for background unless they are given a threshold."""
    assigners = [node for _, node in walk(model) if kind(node) in _ASSIGNERS_THAT_IGNORE]
    for assigner in assigners:
        if assigner.get("ignore_iof_thr", -1) <= 0:
            assigner["ignore_iof_thr"] = 0.5
    if not assigners:
        message = "This detector trains crowds and DontCare regions as background. Scoring ignores them."
        print_log(message, "current", logging.WARNING)


def _make_room(model: dict, dataset: Dataset, trained: bool) -> None:
    """Raise each limit on an image's detections that is below the number of objects in the fullest image."""
    entries = (entry for group in dataset.groups.values() for entry in group.entries)
    count, fullest = max((sum(not item.ignore for item in entry.objects), entry.path) for entry in entries)
    room = 2 * count  # a detector also gives boxes that are wrong
    for path, node in walk(model):
        for key in node.keys() & {"num_queries", "num_proposals"}:
            room = min(room, node[key])
            if node[key] < count and not trained:
                raise InputError(
                    f"{fullest} has {count} objects, and this detector can find {node[key]}. Raise "
                    f"{dotted(('model', *path, key))}, or {dataset.settings.advice('allow: [box-limit]')}."
                )
    for _, node in walk(model.get("test_cfg")):
        for key in node.keys() & {"max_per_img", "max_per_image", "nms_pre", "topk"}:
            if 0 < node[key] < count:
                node[key] = max(node[key], room)


def _point_at(dataset: dict, root: str, split: str) -> list[dict]:
    """Replace the dataset inside any wrappers, which repeat or mix it. Returns the last pipeline to run."""
    if "dataset" in dataset:
        inner = _point_at(dataset["dataset"], root, split)
        return dataset.get("pipeline", inner)
    if "pipeline" not in dataset:
        raise InputError(
            f"--data cannot replace the {dataset['type']} of {split}. Set DetectionFolder by hand."
        )
    if dataset["type"] != "DetectionFolder":
        for key in set(dataset) - {"pipeline"}:
            del dataset[key]
        dataset.update(type="DetectionFolder", split=split)
    dataset["root"] = root
    return dataset["pipeline"]


def use_folder(cfg: Config, root: str, classes: list[str] | None = None) -> None:
    """Point a detector's loaders, metrics and heads at a folder. Trained `classes` keep their order."""
    dataset = open_dataset(root)
    dataset.reported.clear()
    if not classes:
        check_learnable(dataset.split("train"))
    first = dataset.split(next(iter(dataset.groups)))  # for training, unless the folder is only for scoring
    annotations = [item for record in first.records for item in record.annotations]
    masks = [node for _, node in walk(cfg.train_dataloader) if node.get("with_mask")]
    if masks and not all(item.mask for item in annotations):
        raise InputError(f"This config trains masks, and {root} has boxes without one. Use a box detector.")
    if any(isinstance(item.mask, dict) and not item.ignore for item in annotations):
        for step in masks:  # mmdet ignores an RLE mask in a pipeline that works on polygons
            step["poly2mask"] = True
    for split in ("train", "val", "test"):
        if (loader := cfg.get(f"{split}_dataloader")) is None:
            continue
        pack = _point_at(loader.dataset, root, split)[-1]
        if split != "train":
            keys = *_SCORED_KEYS, "degenerate_instances"
            pack["meta_keys"] = tuple(dict.fromkeys([*pack.get("meta_keys", ()), *keys]))
            metric = ["bbox", "segm"] if masks else ["bbox"]
            old = cfg.get(f"{split}_evaluator")
            kept = {
                k: old[k] for k in ("outfile_prefix", "format_only") if isinstance(old, dict) and k in old
            }
            cfg[f"{split}_evaluator"] = {"type": "FolderMetric", "metric": metric, "classwise": True, **kept}
    if any(item.ignore for item in annotations):
        _ignore_regions(cfg.model)
    if not dataset.settings.says("allow", "box-limit"):
        _make_room(cfg.model, dataset, trained=bool(classes))
    if any(node.get("num_stuff_classes") or kind(node) == "FusedSemanticHead" for _, node in walk(cfg.model)):
        raise InputError("--data gives boxes and instance masks, and this config also needs stuff labels.")
    use_trained_classes(cfg, classes or dataset.classes)


def use_trained_classes(cfg: Config, classes: Sequence[str] | None) -> None:
    """Number the labels of each `DetectionFolder` as `classes` does, by name, and size the heads for them.

    A config with only other kinds of dataset is left alone: those number their classes themselves.
    """
    loaders = [cfg.get(f"{split}_dataloader") for split in ("train", "val", "test")]
    folders = [node for _, node in walk(loaders) if kind(node) == "DetectionFolder"]
    if not classes or not folders:
        return
    for folder in folders:
        folder["metainfo"] = {"classes": list(classes)}
    for _, node in walk(cfg.model):
        if "num_things_classes" in node:  # the last weight is the background's
            node["num_things_classes"] = len(classes)
            if weights := node.get("loss_cls", {}).get("class_weight"):
                node["loss_cls"]["class_weight"] = [1.0] * len(classes) + weights[-1:]
        if "num_classes" in node and "RPN" not in str(node.get("type")):
            node["num_classes"] = len(classes)


def refuse_a_fifth_of_other_data(cfg: Config, scored: Any, trained: Checkpoint) -> None:
    """`test` scores the held-out fifth of a folder with no splits. That suits only the folder trained on."""
    if not getattr(scored, "held_out", False) or cfg.test_dataloader.dataset.get("split") != "test":
        return
    root = cfg.test_dataloader.dataset.root
    if known := trained.fingerprint.get("data"):
        same = known == json.dumps(data_digest(DATASETS.build(cfg.train_dataloader.dataset)))
    else:  # an earlier release recorded only the folder's path, in the text of its config
        stated = re.findall(r"""\broot=\s*(['"])(.+?)\1""", trained.meta.get("cfg", ""))
        same = Path(root).resolve() in (Path(path).expanduser().resolve() for _, path in stated)
    if not same:
        raise InputError(
            f"{root} has no val or test split, and is not the folder that {trained.source} was trained on. "
            "To score all of it, add --cfg-options test_dataloader.dataset.split=all. If it holds training "
            "images, split=val scores the fifth that is held out."
        )
