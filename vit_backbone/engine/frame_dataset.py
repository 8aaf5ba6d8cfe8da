"""Multi-camera frames as an mmengine dataset."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import dist
from mmengine.config import Config
from mmengine.logging import print_log
from mmengine.registry import DATASETS

from ..datasets.frames import list_splits
from ..datasets.frames.checks import Report, check_frames
from ..datasets.frames.record import FrameRecord, predecessor
from ..datasets.scenes.write import VERSION_FOLDER, write_scenes
from ..datasets.split_names import split_called
from ..errors import InputError
from ..formats.token_folder import StoredRecords, is_token_folder, open_source
from ..geometry.frame import Frame
from ..models.bev.augmentation import Augmentation
from .configs import kind, walk

_CONTROLS = (None, "blank", "shuffled")


def _warn(message: str) -> None:
    print_log(message, "current", logging.WARNING)


def open_or_generate(
    path: str,
    split: str | None,
    box_layout: str | None,
    generate: dict[str, Any] | None,
    rename: dict[str, str] | None = None,
) -> tuple[Sequence[FrameRecord], Report]:
    """Every frame is checked here, so that a bad one cannot end a run hours after its start."""
    if generate is not None:
        if dist.is_main_process() and (generate or not Path(path, VERSION_FOLDER).exists()):
            write_scenes(path, **generate)
        dist.barrier()
    frames = open_source(path, split, box_layout)
    report = check_frames(frames, rename)
    for warning in report.warnings:
        _warn(warning)
    return frames, report


def _check_classes(
    source: str, labels: dict[str, int], classes: Sequence[str], kept: Collection[str], for_training: bool
) -> None:
    if not labels and for_training:
        raise InputError(f"{source} has no boxes, so nothing can be learned from it. Add them.")
    if not labels:
        _warn(f"{source} has no boxes, so nothing can be learned or scored on it.")
    elif not set(labels) & set(classes):
        raise InputError(f"{source} has the labels {sorted(labels)}, and none is in classes={list(classes)}.")
    spellings = {name.casefold(): name for name in classes}
    for label, count in labels.items():
        if label not in (*classes, *kept) and (name := spellings.get(label.strip().casefold())):
            raise InputError(
                f"{source}: {count:,} boxes are {label!r}, not the class {name!r}. Spell them alike, or "
                f"give the dataset rename={{{label!r}: {name!r}}}. Renamed to itself, a label is left out."
            )


def _check_renames(
    rename: dict[str, str], labels: Collection[str], path: str, box_layout: str | None
) -> None:
    """A label may be rare enough to be missing from one split, so the others are searched too."""
    unknown = set(rename) - set(labels)
    for split in _splits_of(path) if unknown else ():
        with suppress(InputError):
            unknown -= {
                label
                for record in open_source(path, split, box_layout)
                for label in record.annotations.labels
            }
    if unknown:
        raise InputError(
            f"rename names {min(unknown)!r}, but {path} has the labels {sorted(labels)}. Mend it, or give "
            "the dataset check_rename=False."
        )


def _splits_of(path: str) -> list[str]:
    return list(StoredRecords(path).splits) if is_token_folder(path) else list_splits(path)


@DATASETS.register_module()
class FrameDataset(torch.utils.data.Dataset):
    """docs/reference/bev-models.md describes the arguments."""

    def __init__(
        self,
        path: str,
        classes: Sequence[str],
        image_size: tuple[int, int],
        split: str | None = None,
        box_layout: str | None = None,
        generate: dict[str, Any] | None = None,
        augmentation: dict[str, Any] | None = None,
        history: bool = False,
        drop_cameras: Sequence[str] = (),
        control: str | None = None,
        rename: dict[str, str] | None = None,
        check_rename: bool = True,
    ) -> None:
        if control not in _CONTROLS:
            raise InputError(f"control must be one of {_CONTROLS}, not {control!r}.")
        if control and is_token_folder(path):
            raise InputError(
                f"control={control!r} changes images, and {path} holds tokens. Give their source."
            )
        self.frames, report = open_or_generate(path, split, box_layout, generate, rename)
        self.metainfo = {"classes": tuple(classes)}
        self.image_size, self.history, self.control = image_size, history, control
        self.augment = Augmentation(**(augmentation or {}))
        self.drop_cameras = [drop_cameras] if isinstance(drop_cameras, str) else list(drop_cameras)
        if unknown := set(self.drop_cameras) - set(self.frames[0].rig.names):
            raise InputError(
                f"drop_cameras names {min(unknown)}, but the rig has {self.frames[0].rig.names}."
            )
        source = f"{path} ({split})" if split else str(path)
        self.rename, labels = dict(rename or {}), Counter[str]()
        if check_rename:
            _check_renames(self.rename, report.labels, path, box_layout)
        for label, count in report.labels.items():
            labels[self.rename.get(label, label)] += count
        _check_classes(
            source, labels, classes, self.rename.values(), for_training=split_called(split or "") == "train"
        )
        used = {label: count for label, count in labels.items() if label in classes}
        unused = {label: count for label, count in labels.items() if label not in classes}
        print_log(f"{source}: {len(self)} frames; boxes: {used}; not in the classes: {unused}", "current")
        if history and not report.with_history:
            _warn(f"{source} has no two frames in a row with ego poses, so no history can be used.")

    def full_init(self) -> None:
        """mmengine's ConcatDataset and RepeatDataset call this. All is read already."""

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> dict[str, Frame | None]:
        record = self.frames[index]
        before = predecessor(self.frames, index, record) if self.history else None
        frames = [
            self._degraded(self._renamed(moment.load())) for moment in (record, before) if moment is not None
        ]
        if frames[0].images:  # stored tokens are never cut
            frames[0] = replace(frames[0], uncut_rig=frames[0].rig)
        frames = self.augment(frames, self.image_size, np.random.default_rng(np.random.randint(2**31)))
        return {"frame": frames[0], "previous": frames[1] if before else None}

    def _renamed(self, frame: Frame) -> Frame:
        labels = np.array([self.rename.get(label, label) for label in frame.annotations.labels], str)
        return replace(frame, annotations=replace(frame.annotations, labels=labels))

    def _degraded(self, frame: Frame) -> Frame:
        frame = frame.select([name for name in frame.rig.names if name not in self.drop_cameras])
        if self.control == "blank":
            return replace(frame, images=tuple(torch.full_like(image, 128) for image in frame.images))
        if self.control == "shuffled":  # every image gets another camera's calibration
            return replace(frame, images=frame.images[1:] + frame.images[:1])
        return frame


def use_frames(cfg: Config, path: str, loaders: Sequence[str] = ("train", "val", "test")) -> None:
    """Point a BEV or planning config's `loaders` at other data. A split that the config names is kept."""
    splits = _splits_of(path)
    # `val` also finds a split that is called `validation`.
    actual = {split_called(split): split for split in splits} | {split: split for split in splits}
    for name in loaders:
        if loader := cfg.get(f"{name}_dataloader"):
            if "path" not in loader.dataset and {"dataset", "datasets"} & set(loader.dataset):
                raise InputError(
                    f"{name}_dataloader wraps or joins datasets, so one source cannot replace them. "
                    "Set each one's path in the config, or start from a config with one FrameDataset."
                )
            usual = "train" if name == "train" else "val"
            split = loader.dataset.get("split", usual if {"train", "val"} <= set(actual) else None)
            loader.dataset.update(
                path=path, generate=None, split=actual.get(split, split) if split and splits else None
            )
            if name != "train" and loader.dataset.get("rename"):  # the training data shows a key to be right
                loader.dataset.check_rename = False


def frame_datasets(
    cfg: Config, loaders: Sequence[str] = ("train", "val", "test")
) -> Iterator[dict[str, Any]]:
    for name in loaders:
        yield from (node for _, node in walk(cfg.get(f"{name}_dataloader")) if kind(node) == "FrameDataset")


def use_image_size(cfg: Config, size: Sequence[int]) -> None:
    """A run must see its images as `predict` will, so the model's size holds for its datasets."""
    for node in frame_datasets(cfg):
        node["image_size"] = tuple(size)
