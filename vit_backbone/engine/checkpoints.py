"""Lets mmengine read its own checkpoints under torch's `weights_only`, and hub weights by `hf://NAME`."""

from typing import Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from ..pickles import ALLOWED
from ..vit.weights.sources import State, read_checkpoint


def _load_from_hub(filename: str, map_location: Any = None) -> State:
    return read_checkpoint(filename.removeprefix("hf://")).state


def install() -> None:
    CheckpointLoader.register_scheme("hf://", _load_from_hub, force=True)
    if torch.__version__ < "2.6":  # mmengine's torch.load is unrestricted there
        return
    # torch has its own entries for the rest of the list. A resumed run needs the real logs.
    named = [
        (value, name) for name, value in ALLOWED.items() if name.startswith(("numpy", "builtins.getattr"))
    ]
    dtypes = [type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"]
    allowed: list[Any] = [HistoryBuffer, *named, *dtypes]
    torch.serialization.add_safe_globals(allowed)
