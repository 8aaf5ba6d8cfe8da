"""Starting a model from a head file, whose classes may differ from the model's."""

from dataclasses import asdict

import torch
from torch import Tensor

from ..bev.model import BEVModel
from ..errors import InputError
from ..files import PathLike
from ..fusion.planner import Planner
from . import BACKBONE, read_head

# The layers whose first rows are one for each class. Any further rows are the box regression.
_CLASS_LAYERS = ("head.output.", ".classify.")


def _with_classes(old: Tensor, old_classes: tuple[str, ...], new: Tensor, classes: tuple[str, ...]) -> Tensor:
    rows = [
        old[old_classes.index(name)].to(new) if name in old_classes else new[index]
        for index, name in enumerate(classes)
    ]
    return torch.cat([torch.stack(rows), old[len(old_classes) :].to(new)])


def start_from_head(model: BEVModel | Planner, path: PathLike) -> str:
    """Load all of the head, and return a sentence on what differs. Only a new class starts untrained."""
    head = read_head(path)
    if type(head.spec) is not type(model.spec):
        raise InputError(f"{path} holds a {head.kind.__name__}, and the config a {type(model).__name__}.")
    ours, theirs = asdict(model.spec), asdict(head.spec)
    classes, old_classes = ours.pop("classes", ()), theirs.pop("classes", ())
    differing = ", ".join(f"{key}={value!r}" for key, value in theirs.items() if ours[key] != value)
    state = model.state_dict()
    for key, fresh in state.items():
        if key.startswith(BACKBONE):
            continue
        old = head.state.get(key)
        if old is not None and old.shape[1:] == fresh.shape[1:] and any(x in key for x in _CLASS_LAYERS):
            old = _with_classes(old, old_classes, fresh, classes)
        if old is None or old.shape != fresh.shape:
            raise InputError(
                f"{path} has no {key} that fits this model. In the config's model, set {differing}."
            )
        state[key] = old
    model.load_state_dict(state)
    new = [name for name in classes if name not in old_classes]
    return (
        f"Started from the head {path}."
        + (f" These classes are new, and start untrained: {', '.join(new)}." if new else "")
        + (f" Unlike this model, it was trained with {differing}." if differing else "")
    )
