"""A training run's checkpoint: mmengine's file, with an entry of ours in its metadata."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from mmengine.logging import HistoryBuffer

from ..errors import InputError
from ..files import PathLike
from ..models.architecture import fill_in
from ..pickles import load_torch_file
from ..vit.weights.layout import list_briefly
from ..vit.weights.sources import State
from . import migrations
from .fingerprint import Fingerprint

VERSION = 2
_ENTRY = "vit_backbone"
_KEYS = ("architecture", "fingerprint", "optimised_names", "training_frames")
CLASSES_ENTRY, NOTICE_ENTRY = "bev_classes", "notice"


@dataclass
class Checkpoint:
    """Also a head file, as a checkpoint that lacks its backbone."""

    source: str
    content: dict[str, Any]  # as mmengine takes it
    architecture: dict[str, Any] = field(default_factory=dict)
    fingerprint: Fingerprint = field(default_factory=dict)  # of the run
    optimised_names: list[list[str]] | None = None  # each optimiser's parameters, in its order
    training_frames: Sequence[str] = ()  # a mark of each
    is_version_1: bool = False
    is_head: bool = False

    def __post_init__(self) -> None:
        """A detector with NaN weights would run, and find nothing. Infinity is allowed, as masks hold it."""
        if broken := [str(key) for key, x in self.state.items() if torch.is_tensor(x) and x.isnan().any()]:
            raise InputError(
                f"{self.source} holds NaN in {list_briefly(broken)}, as a training that diverged leaves it. "
                "Give an earlier checkpoint."
            )

    @property
    def state(self) -> State:
        return self.content["state_dict"]

    @property
    def meta(self) -> dict[str, Any]:
        return self.content.get("meta") or {}

    @property
    def classes(self) -> list[str] | None:
        stated = self.meta.get(CLASSES_ENTRY) or (self.meta.get("dataset_meta") or {}).get("classes")
        return list(stated or self.architecture.get("classes") or ()) or None

    @property
    def notice(self) -> str:
        """What each of its users should be told, such as its data's licence."""
        return str(self.meta.get(NOTICE_ENTRY, ""))

    def complete(self, cfg: Any) -> None:
        """In place, give a config what it leaves to defaults from this model, and not from today's."""
        if self.is_version_1:
            migrations.migrate_config(cfg, of_version_1=True)
            migrations.state_defaults_of_version_1(cfg, self.state)
        fill_in(cfg["model"], self.architecture)

    @classmethod
    def of(cls, content: Any, source: str) -> "Checkpoint":
        if not isinstance(content, dict):
            raise InputError(f"{source} is not a checkpoint. Give a .pth file from a work folder.")
        content = content if "state_dict" in content else {"state_dict": content}
        if (entry := (content.get("meta") or {}).get(_ENTRY)) is None:
            return cls(source, content, is_version_1=migrations.migrate_checkpoint(content))
        about = json.loads(entry)
        if about["version"] != VERSION:
            raise InputError(f"{source} has checkpoint format {about['version']}. Upgrade vit-backbone.")
        return cls(source, content, *(about.get(key, ()) for key in _KEYS))


def open_checkpoint(path: PathLike) -> Checkpoint:
    """It is read whole, and runs no code."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    logs = {"mmengine.logging.history_buffer.HistoryBuffer": HistoryBuffer}  # a resumed run needs them
    return Checkpoint.of(load_torch_file(file, logs), str(path))


def checkpoint_entry(
    architecture: dict[str, Any],
    fingerprint: Fingerprint,
    optimised_names: list[list[str]],
    training_frames: list[str],
) -> dict[str, str]:
    """What a run adds to the metadata of its checkpoints."""
    about = dict(zip(_KEYS, (architecture, fingerprint, optimised_names, training_frames)))
    return {_ENTRY: json.dumps({"version": VERSION, **about})}
