"""Opening a trained model from Python."""

from pathlib import Path
from typing import Any

from torch import nn

from .errors import InputError
from .files import PathLike
from .vit.model import ViT


def load_model(path: PathLike, config: PathLike | None = None, speed: str | float | None = None) -> Any:
    """A trained model, on the CPU and in eval mode.

    A BEV model has `detect(frames)` and `stream()`. A 2D detector is called with an RGB array [H, W, 3].
    A planner, a classifier and a route follower come back as the modules that they are.

    Args:
        path: A head file, or a training run's checkpoint.
        config: The config in the checkpoint's work folder. A 2D detector needs it, and so does a model with a
            part that is not registered yet. A config is a program, so none is run unless it is named here.
        speed: As for `ViT.speed`. By default a model keeps its own, and the head real_vit-s gets "auto".
    """
    model = load_with_notice(path, config)[0]
    set_speed(model, path, speed)
    return model


def set_speed(model: Any, path: PathLike | None, speed: str | float | None) -> list[ViT]:
    """Give `speed`, or the default for the file at `path`, to the model's ViTs. Returns them.

    The shipped head takes bfloat16 where that is quicker. Users' files keep their numbers.
    """
    from .formats.heads import REAL_HEAD

    module = model if isinstance(model, nn.Module) else model.model  # a 2D detector wraps one
    vits = [part for part in module.modules() if isinstance(part, ViT)]
    for vit in vits:
        if speed is not None or (vit.speed == "exact" and Path(path or "").stem == REAL_HEAD):
            vit.speed = "auto" if speed is None else speed
    return vits


def load_with_notice(path: PathLike, config: PathLike | None = None) -> tuple[Any, str]:
    """Also returns what the file tells its users, such as its data's licence."""
    from .formats import heads

    if heads.is_head_file(path):
        if config is not None:
            raise InputError(f"{path} is a head file, which describes itself. Leave out the config.")
        return heads.load_head(path), heads.open_head(path).notice
    from .engine import configs, kinds, loading

    checkpoint = loading.open_trained(str(path))
    cfg = kinds.config_in(checkpoint) if config is None else configs.load_config(str(config))
    return kinds.adopt_to_predict(cfg, checkpoint).load(cfg, checkpoint), checkpoint.notice
