"""The classifier, its dataset and its metric, for mmengine."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmengine.model import BaseDataPreprocessor, BaseModel
from mmengine.registry import DATASETS, METRICS, MODELS
from torch import Tensor

from ..datasets.class_folders import read_class_folders
from ..datasets.class_names import check_class_list, similar_names
from ..datasets.images import read_image
from ..errors import InputError
from ..models.backbones.vit_backbone import build_vit
from ..models.classifier import Classifier
from ..tensors import upload
from ..vit.images import fit_image
from ..vit.model import DEFAULT_WEIGHTS
from .configs import kind, walk


def _distinct(classes: list[str], root: str) -> list[str]:
    if pair := similar_names(classes):
        raise InputError(
            f"{root} has the classes {pair[0]!r} and {pair[1]!r}, which may be one. Merge their folders, or "
            "to keep both, list all the classes in model.classes."
        )
    return classes


@DATASETS.register_module()
class ClassFolders(torch.utils.data.Dataset):
    """`classes` are a trained model's, in its order. Folders are matched to them by name."""

    def __init__(
        self, root: str, split: str, flip: bool = False, classes: Sequence[str] | None = None
    ) -> None:
        check_class_list(classes, "classes")
        found = read_class_folders(root, split)
        classes = list(classes or _distinct(found.classes, root))
        labels = {name: label for label, name in enumerate(classes)}
        if unknown := sorted({name for _, name in found.items} - labels.keys()):
            raise InputError(f"{root} has the classes {unknown}, and the model only {classes}. Rename them.")
        self.items = [(path, labels[name]) for path, name in found.items]
        print_log(" ".join([f"{root} {split}: {len(self.items)} images.", *found.notes]), "current")
        self.metainfo, self.flip, self.held_out = {"classes": classes}, flip, found.held_out

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path, label = self.items[index]
        image = torch.from_numpy(read_image(path)).permute(2, 0, 1)
        return {"image": image.flip(2) if self.flip and torch.rand(()) < 0.5 else image, "label": label}


class HostImages(BaseDataPreprocessor):
    """Leaves a batch on the host, where its images are resized. They then move as one small tensor."""

    def cast_data(self, data: Any) -> Any:
        return data


@MODELS.register_module()
class ViTClassifier(BaseModel):
    """docs/reference/classification.md describes the arguments."""

    def __init__(
        self,
        classes: Sequence[str],
        image_size: tuple[int, int],
        pretrained: str | None = DEFAULT_WEIGHTS,
        vit: dict[str, Any] | None = None,
        pre_logits: int = 0,
        frozen_blocks: int = 0,
        with_cp: bool = False,
        data_preprocessor: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(data_preprocessor or HostImages())
        check_class_list(classes, "model.classes")
        self.classifier = Classifier(
            build_vit(pretrained, vit, frozen_blocks, with_cp, pooled=True), classes, pre_logits, image_size
        )

    def forward(self, image: list[Tensor], label: list[int], mode: str = "tensor") -> Any:
        model = self.classifier
        logits = model(model.vit.normalize([fit_image(pixels.cpu(), *model.fitting) for pixels in image]))
        if mode == "loss":
            return {"loss_class": F.cross_entropy(logits, upload(label, logits.device))}
        return [{"label": best} for best in logits.argmax(1).tolist()] if mode == "predict" else logits


@METRICS.register_module()
class ClassAccuracy(BaseMetric):
    default_prefix = "classes"

    def process(self, data_batch: dict[str, Any], data_samples: Sequence[dict]) -> None:
        self.results += [
            (label, label == found["label"]) for label, found in zip(data_batch["label"], data_samples)
        ]

    def compute_metrics(self, results: list[tuple[int, bool]]) -> dict[str, float]:
        labels, right = torch.tensor(results).T
        recalls = torch.stack([right[labels == label].float().mean() for label in labels.unique()])
        return {"accuracy": float(right.float().mean()), "balanced_accuracy": float(recalls.mean())}


def use_class_folders(cfg: Config, root: str, trained: list[str] | None) -> None:
    """Point a classification config at a folder. Any `trained` classes keep their order."""
    for dataset in _class_folders(cfg):
        dataset["root"] = root
    stated = trained or cfg.model.get("classes")
    use_trained_classes(cfg, stated or _distinct(read_class_folders(root, "train").classes, root))


def use_trained_classes(cfg: Config, classes: Sequence[str] | None) -> None:
    """Give the model these classes, and number the labels of each `ClassFolders` as they do, by name."""
    check_class_list(classes, "model.classes")
    if classes:
        cfg.model.classes = list(classes)
        for dataset in _class_folders(cfg):
            dataset["classes"] = list(classes)


def _class_folders(cfg: Config) -> list[dict]:
    loaders = [cfg.get(f"{split}_dataloader") for split in ("train", "val", "test")]
    return [node for _, node in walk(loaders) if kind(node) == "ClassFolders"]
