"""A checkpoint's tensors into a model. mmengine only logs the ones that do not fit."""

import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from mmengine.runner import CheckpointLoader, load_state_dict

from ..errors import InputError
from ..formats.checkpoint import Checkpoint, open_checkpoint
from ..formats.heads import is_head_file, open_head
from ..vit.model import ViT
from .work_folder import POINTER, WorkFolder

_COMPILED = re.compile(r"(?<![^.])_orig_mod\.")  # torch.compile's wrapper, around a model or any part of it
_DISTRIBUTED = re.compile(r"^(module\.)+")


def _plain(key: str) -> str:
    return _DISTRIBUTED.sub("", _COMPILED.sub("", key))


def fit_names(checkpoint: dict[str, Any], model: torch.nn.Module) -> dict[str, Any]:
    """Give a checkpoint's tensors the model's names, in place, whichever of the two was wrapped.

    Returns the tensors, which are then also the checkpoint's `state_dict`.
    """
    model_keys = {_plain(key): key for key in model.state_dict()}
    stored = checkpoint["state_dict"]
    state: Any = OrderedDict((model_keys.get(_plain(str(k)), _plain(str(k))), v) for k, v in stored.items())
    # Layers keep the version of their format here, and rename their keys if they do not find it.
    versions = getattr(stored, "_metadata", {})
    state._metadata = {_plain(f"{name}.").removesuffix("."): version for name, version in versions.items()}
    checkpoint["state_dict"] = state
    if "ema_state_dict" in checkpoint:
        averages = checkpoint["ema_state_dict"].items()
        checkpoint["ema_state_dict"] = OrderedDict((_COMPILED.sub("", k), v) for k, v in averages)
    return state


def count_matches(state: dict[str, Any], model: torch.nn.Module, source: str) -> tuple[int, int]:
    """How many of the model's tensors `state` holds, and how many there are. None is an error."""
    tensors = {k: v for k, v in model.state_dict().items() if torch.is_tensor(v) and v.is_floating_point()}
    matches = sum(getattr(state.get(key), "shape", None) == value.shape for key, value in tensors.items())
    if not matches:
        raise InputError(
            f"No tensor of {source} has a name and a shape that the model has, so nothing would be loaded. "
            f"Its names start with {', '.join(list(state)[:2])}, and the model's with "
            f"{', '.join(list(tensors)[:2])}. Give this model's checkpoint; a backbone's weights go in its "
            "`pretrained` or `init_cfg`."
        )
    return matches, len(tensors)


def open_trained(source: str) -> Checkpoint:
    """A checkpoint or a head file on this disk, or whatever mmengine loads from an address."""
    if "://" in source:
        return Checkpoint.of(CheckpointLoader.load_checkpoint(source, "cpu"), source)
    path = Path(source).expanduser()
    run = path.parent if path.name == POINTER else path
    if run.is_dir() and not is_head_file(source):
        example = WorkFolder(run).latest_checkpoint() or "WORK_FOLDER/iter_400.pth"
        raise InputError(f"{source} is no checkpoint. Give the file itself, such as {example}.")
    return open_head(source) if is_head_file(source) else open_checkpoint(source)


def load_strictly(model: torch.nn.Module, checkpoint: Checkpoint) -> None:
    """Load a trained model whole, with any LoRA merged."""
    model = getattr(model, "module", model)
    try:
        load_state_dict(model, fit_names(checkpoint.content, model), strict=True)
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:400]
        raise InputError(
            f"{checkpoint.source} does not fit the config's model. Use the config in its work folder. "
            + detail
        ) from error
    for vit in [module for module in model.modules() if isinstance(module, ViT)]:
        vit.merge_lora()
