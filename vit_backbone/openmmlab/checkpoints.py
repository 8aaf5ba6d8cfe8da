"""Lets mmengine read its own checkpoints under torch's `weights_only`, and hub weights by `hf://NAME`."""

from typing import Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from ..errors import InputError
from ..weights.pickles import numpy_globals
from ..weights.sources import State, read_checkpoint


def _history_statistic(owner: Any, name: str) -> Any:
    """The only use of `getattr` in an mmengine checkpoint."""
    if owner is HistoryBuffer and name in ("min", "max", "current", "mean"):
        return getattr(HistoryBuffer, name)
    raise InputError(f"The checkpoint asks for the attribute {name!r}, which could run code. It is refused.")


def _load_from_hub(filename: str, map_location: Any = None) -> State:
    return read_checkpoint(filename.removeprefix("hf://")).state


def install() -> None:
    CheckpointLoader.register_scheme("hf://", _load_from_hub, force=True)
    if torch.__version__ < "2.6":  # mmengine's torch.load is unrestricted there
        return
    named = [(value, f"{module}.{name}") for (module, name), value in numpy_globals().items()]
    dtypes = [type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"]
    allowed: list[Any] = [HistoryBuffer, (_history_statistic, "builtins.getattr"), *named, *dtypes]
    torch.serialization.add_safe_globals(allowed)
