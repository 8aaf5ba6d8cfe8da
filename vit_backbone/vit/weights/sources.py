"""From a hub name, a folder or a file to tensors and the configs beside them."""

import re
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from ...errors import InputError
from ...files import PathLike
from ...pickles import load_torch_file
from .folders import WEIGHTS_FILES, optional_json, shards_of, weights_file
from .hub import HUB_NAME, hub_folder

State = dict[str, Tensor]
_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")
_USUAL_KEYS = ("state_dict", "model", "teacher", "module")  # under which scripts keep the trained model
# torch.compile, activation checkpointing and FSDP put these into the names of any module that they wrap.
_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)(\.|$)")


@dataclass
class Checkpoint:
    name: str
    states: dict[str, State]  # every dictionary of tensors, by the keys that lead to it, as in "ema.net."
    config: dict[str, Any] = field(default_factory=dict)
    preprocessor: dict[str, Any] = field(default_factory=dict)

    @property
    def usual_path(self) -> str:
        """The keys that lead to the trained model, where the file follows a convention."""
        path = ""
        for key in _USUAL_KEYS:
            if any(keys.startswith(f"{path}{key}.") for keys in self.states):
                path += f"{key}."
        return path

    @property
    def state(self) -> State:
        """The trained model's tensors."""
        if self.usual_path in self.states:
            return self.states[self.usual_path]
        if len(self.states) > 1:
            raise InputError(
                f"{self.name} holds tensors under each of {sorted(self.states)[:5]}. Save one state_dict()."
            )
        return next(iter(self.states.values()))


def without_wrappers(name: str) -> str:
    """A tensor's name as it is in the plain model."""
    return _WRAPPERS.sub("", name)


def read_checkpoint(source: PathLike, revision: str | None = None) -> Checkpoint:
    name, path = str(source), Path(source).expanduser()
    if revision is not None and (path.exists() or "@" in name):
        raise InputError(f"revision= is for a hub name without @REVISION, and {name} is none. Leave it out.")
    if not path.exists():
        name += "" if revision is None else f"@{revision}"
        if path.suffix.lower() in _SUFFIXES or not HUB_NAME.fullmatch(name):
            raise InputError(
                f"Unknown model {name!r}: no such file or folder, and not a hub name such as "
                "'facebook/dinov2-small' or 'timm/vit_small_patch16_224.augreg_in21k'."
            )
        path = hub_folder(name)
    if path.is_dir():
        path = weights_file(path)
    checkpoint = Checkpoint(name, _read_states(path))
    if path.name in WEIGHTS_FILES:  # a config.json beside any other file may describe another model
        checkpoint.config = optional_json(path.with_name("config.json"))
        checkpoint.preprocessor = optional_json(path.with_name("preprocessor_config.json")) or (
            optional_json(path.with_name("processor_config.json")).get("image_processor", {})
        )
    return checkpoint


def _read_states(path: Path) -> dict[str, State]:
    states: dict[str, State] = {}
    for shard in shards_of(path):
        if not shard.is_file():
            raise InputError(f"{path} lists the shard {shard.name}, which is missing. Download or copy it.")
        for keys, state in _find_states(load_torch_file(shard)).items():
            states.setdefault(keys, {}).update(state)
    if not states:
        raise InputError(f"{path} holds no named tensors. Save a model's state_dict().")
    return states


def _find_states(content: Any) -> dict[str, State]:
    """Every dictionary of tensors, however deep in dictionaries and lists."""
    states: dict[str, State] = {}
    pending, seen = deque([("", content)]), set()  # a pickle can contain itself
    while pending:
        path, node = pending.popleft()
        if isinstance(node, dict) and (tensors := {k: v for k, v in node.items() if isinstance(v, Tensor)}):
            states[path] = {without_wrappers(str(key)): value for key, value in tensors.items()}
        if isinstance(node, dict | list | tuple) and id(node) not in seen:
            seen.add(id(node))
            children = node.items() if isinstance(node, dict) else enumerate(node)
            pending += [(f"{path}{k}.", v) for k, v in children if isinstance(v, dict | list | tuple)]
    return states
