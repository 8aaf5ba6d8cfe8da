"""Keeping a score off the frames that a model was trained on."""

import itertools
import logging
import os
from collections import Counter
from collections.abc import Collection
from typing import Any

from mmengine.config import Config
from mmengine.logging import print_log

from ..errors import InputError
from ..formats.token_folder import image_marks
from .configs import walk
from .data_digest import sources_of


def keep_scoring_apart(cfg: Config, asked_for: bool) -> None:
    """A run does not validate on its own training frames, unless it is asked to."""

    def sources(name: str) -> set[tuple[str, str | None]]:
        nodes = (node for _, node in walk(cfg.get(f"{name}_dataloader")) if "path" in node)
        return {(os.path.realpath(node["path"]), node.get("split")) for node in nodes}

    def overlap(one: tuple[str, str | None], other: tuple[str, str | None]) -> bool:
        return one[0] == other[0] and (one[1] == other[1] or None in (one[1], other[1]))

    if not any(overlap(*pair) for pair in itertools.product(sources("train"), sources("val"))):
        return
    if asked_for or cfg.get("score_training_frames"):
        cfg.score_training_frames = True
    else:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        message = "No frames are kept apart from training, so this run has no score. --val-data names some."
        print_log(message, "current", logging.WARNING)


def marks_of(dataset: Any) -> list[str]:
    """What shows each frame under any name. An image that several frames of a source share shows none."""
    sources = (source.frames for source in sources_of(dataset) if hasattr(source, "frames"))
    return sorted({mark for x in sources for mark, count in Counter(image_marks(x)).items() if count == 1})


def refuse_training_frames(cfg: Config, loader: str, dataset: Any, trained_on: Collection[str]) -> None:
    """`loader` is "val" or "test", and `dataset` the one that it reads."""
    trust = getattr(getattr(dataset, "frames", None), "trust", None)
    is_meant = cfg.get("score_training_frames") or (trust and "trust_splits" in trust.keys)
    stated = cfg[f"{loader}_dataloader"].dataset
    if is_meant or not trained_on or stated.get("split") == "train":
        return
    if count := len(set(trained_on) & set(marks_of(dataset))):
        raise InputError(
            f"{stated.get('path', f'{loader}_dataloader')}: the model is trained on {count:,} of these very "
            "frames, so their score would mislead. Score others, or add --cfg-options "
            "score_training_frames=True."
        )
