"""Opening a trained model from Python."""

from pathlib import Path
from typing import Any

from .errors import InputError
from .files import PathLike
from .formats.heads import is_head_file, load_head


def load_model(path: PathLike, config: PathLike | None = None) -> Any:
    """A trained model, on the CPU and in eval mode.

    A BEV model has `detect(frames)` and `stream()`. A planner and a classifier are called, and so is a 2D
    detector, with an RGB array [H, W, 3].

    Args:
        path: A head file, or a training run's checkpoint.
        config: For a checkpoint, the config in its work folder. A config is a program, so none is run
            unless it is named here.
    """
    file = str(Path(path).expanduser())
    if config is not None:
        if is_head_file(file):
            raise InputError(f"{path} is a head file, which describes itself. Leave out the config.")
        from .engine import configs, kinds

        cfg = configs.load_config(str(config))
        return kinds.kind_of(cfg).load(cfg, file)
    return load_head(file)
