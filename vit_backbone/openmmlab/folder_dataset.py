"""A COCO or VOC folder as an mmdet dataset, and a config pointed at one."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log
from mmengine.registry import DATASETS

from ..data.detection import read_split
from ..data.images import read_image
from ..errors import InputError
from .configs import walk


def _with_our_reader(step: Any) -> Any:
    """OpenCV fills the missing part of a cut-off JPEG with grey, and `predict` must see the same pixels."""
    plain = isinstance(step, dict) and set(step) <= {"type", "backend_args", "to_float32", "_scope_"}
    if not plain or step["type"] != "LoadImageFromFile":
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
        super().__init__(pipeline=[_with_our_reader(step) for step in pipeline], **kwargs)

    def load_data_list(self) -> list[dict]:
        split = read_split(self.root, self.split)
        print_log(split.summary(), "current")
        expected = self._metainfo.setdefault("classes", tuple(split.classes))
        if unknown := sorted(set(split.classes) - set(expected)):
            raise InputError(
                f"{self.root} has the classes {unknown}, but the config knows only {list(expected)}. "
                "Train with --data FOLDER, and test with the config written to the work folder."
            )
        labels = [list(expected).index(name) for name in split.classes]
        return [
            {
                "img_path": str(record.path),
                "img_id": index,
                "height": record.height,
                "width": record.width,
                "instances": [
                    {
                        "bbox": list(item.box),
                        "bbox_label": labels[item.label],
                        "ignore_flag": int(item.ignore),
                    }
                    | ({"mask": item.mask} if item.mask else {})
                    for item in record.annotations
                ],
            }
            for index, record in enumerate(split.records[: self.limit])
        ]


def _point_at(dataset: dict, root: str, split: str, classes: list[str]) -> list[dict]:
    """Replace the dataset inside any wrappers, which repeat or mix it. Returns the last pipeline to run."""
    if "dataset" in dataset:
        inner = _point_at(dataset["dataset"], root, split, classes)
        return dataset.get("pipeline", inner)
    if "pipeline" not in dataset:
        raise InputError(
            f"--data cannot replace the {dataset['type']} of {split}. Set DetectionFolder by hand."
        )
    if dataset["type"] != "DetectionFolder":
        for key in set(dataset) - {"pipeline"}:
            del dataset[key]
        dataset.update(type="DetectionFolder", split=split)
    dataset.update(root=root, metainfo={"classes": classes})
    return dataset["pipeline"]


def use_folder(cfg: Config, root: str, classes: list[str] | None = None) -> None:
    """Point a detector's loaders, metrics and heads at a folder. Trained `classes` keep their order."""
    train = read_split(root, "train")
    classes = classes or train.classes
    masks = any(node.get("with_mask") for _, node in walk(cfg.train_dataloader))
    if masks and not all(item.mask for record in train.records for item in record.annotations):
        raise InputError(f"This config trains masks, and {root} has boxes without one. Use a box detector.")
    for split in ("train", "val", "test"):
        if (loader := cfg.get(f"{split}_dataloader")) is None:
            continue
        pack = _point_at(loader.dataset, root, split, classes)[-1]
        if split != "train":
            keys = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "instances")
            pack["meta_keys"] = tuple(dict.fromkeys([*pack.get("meta_keys", ()), *keys]))
            metric = ["bbox", "segm"] if masks else ["bbox"]
            cfg[f"{split}_evaluator"] = {"type": "CocoMetric", "metric": metric, "classwise": True}
    for _, node in walk(cfg.model):
        if node.get("num_stuff_classes") or node.get("type") == "FusedSemanticHead":
            raise InputError(
                "--data gives boxes and instance masks, and this config also needs stuff labels."
            )
        if "num_things_classes" in node:  # the last weight is the background's
            node["num_things_classes"] = len(classes)
            if weights := node.get("loss_cls", {}).get("class_weight"):
                node["loss_cls"]["class_weight"] = [1.0] * len(classes) + weights[-1:]
        if "num_classes" in node and "RPN" not in str(node.get("type")):
            node["num_classes"] = len(classes)
