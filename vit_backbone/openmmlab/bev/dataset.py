"""Multi-camera frames as an mmengine dataset."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import dist
from mmengine.config import Config
from mmengine.logging import print_log
from mmengine.registry import DATASETS

from ...bev.augmentation import Augmentation
from ...data.frames import list_splits, open_frames
from ...data.frames.checks import check_frames
from ...data.frames.record import FrameRecord, predecessor
from ...data.scenes.write import VERSION_FOLDER, write_scenes
from ...errors import InputError
from ...geometry.frame import Frame

_CONTROLS = (None, "blank", "shuffled")


def open_or_generate(
    path: str, split: str | None, box_layout: str | None, generate: dict[str, Any] | None
) -> Sequence[FrameRecord]:
    """Every frame is checked here, so that a bad one cannot end a run hours after its start."""
    if generate is not None:
        if dist.is_main_process() and (generate or not Path(path, VERSION_FOLDER).exists()):
            write_scenes(path, **generate)
        dist.barrier()
    frames = open_frames(path, split=split, box_layout=box_layout)
    for warning in check_frames(frames):
        print_log(warning, "current", logging.WARNING)
    return frames


@DATASETS.register_module()
class FrameDataset(torch.utils.data.Dataset):
    """docs/bev.md describes the arguments."""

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
    ) -> None:
        if control not in _CONTROLS:
            raise InputError(f"control must be one of {_CONTROLS}, not {control!r}.")
        self.frames = open_or_generate(path, split, box_layout, generate)
        self.metainfo = {"classes": tuple(classes)}
        self.image_size, self.history, self.control = image_size, history, control
        self.augment = Augmentation(**(augmentation or {}))
        self.drop_cameras = [drop_cameras] if isinstance(drop_cameras, str) else list(drop_cameras)
        if unknown := set(self.drop_cameras) - set(self.frames[0].rig.names):
            raise InputError(
                f"drop_cameras names {min(unknown)}, but the rig has {self.frames[0].rig.names}."
            )
        sampled = self.frames[:: max(len(self) // 50, 1)]
        labels = {str(label) for record in sampled for label in record.annotations.labels}
        if labels and not labels & set(classes):
            raise InputError(
                f"{path} has the labels {sorted(labels)}, and none is in classes={list(classes)}."
            )
        print_log(f"{path} {split or ''}: {len(self)} frames; labels seen: {sorted(labels)}", "current")
        if history and sampled[0].world_from_ego is None:
            print_log(f"{path} has no ego poses, so no history can be used.", "current", logging.WARNING)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> dict[str, Frame | None]:
        record = self.frames[index]
        before = predecessor(self.frames, index, record) if self.history else None
        frames = [self._degraded(own.load()) for own in (record, before) if own is not None]
        frames = self.augment(frames, self.image_size, np.random.default_rng(np.random.randint(2**31)))
        return {"frame": frames[0], "previous": frames[1] if before else None}

    def _degraded(self, frame: Frame) -> Frame:
        frame = frame.select([name for name in frame.rig.names if name not in self.drop_cameras])
        if self.control == "blank":
            return replace(frame, images=tuple(torch.full_like(image, 128) for image in frame.images))
        if self.control == "shuffled":  # every image gets another camera's calibration
            return replace(frame, images=frame.images[1:] + frame.images[:1])
        return frame


def use_frames(cfg: Config, path: str) -> None:
    """Point a BEV or planning config at other data. A split that the config names is kept."""
    splits = list_splits(path)
    if not splits:
        print_log(
            f"{path} has no splits: training and scoring use the same frames.", "current", logging.WARNING
        )
    for name, usual in (("train", "train"), ("val", "val"), ("test", "val")):
        if loader := cfg.get(f"{name}_dataloader"):
            split = loader.dataset.get("split") or (usual if {"train", "val"} <= set(splits) else None)
            loader.dataset.update(path=path, generate=None, split=split if splits else None)
