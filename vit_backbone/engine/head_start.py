"""Starting a model from a head file, whose classes may differ from the model's."""

from collections.abc import Sequence
from dataclasses import asdict

import torch
from torch import Tensor

from ..errors import InputError
from ..files import PathLike
from ..formats.heads import BACKBONE, kind_name, read_head
from ..models.bev.choice import AnyBEVModel
from ..models.fusion.planner import Planner
from ..vit.weights.sources import State

# The layers whose first rows are one for each class. Any further rows are the box regression.
_CLASS_LAYERS = ("head.output.", ".cells.output.", ".classify.")


def _class_rows(old: Tensor, old_classes: Sequence[str], fresh: Tensor, classes: Sequence[str]) -> Tensor:
    rows = [
        old[old_classes.index(name)].to(fresh) if name in old_classes else fresh[index]
        for index, name in enumerate(classes)
    ]
    return torch.cat([torch.stack(rows), old[len(old_classes) :].to(fresh)])


def fit_classes(state: State, old_classes: Sequence[str], fresh: State, classes: Sequence[str]) -> None:
    """In place, give `state` a row for each of `classes`, by name. New ones come from the `fresh` state."""
    for key in state.keys() & fresh.keys():
        if any(layer in key for layer in _CLASS_LAYERS) and state[key].shape[1:] == fresh[key].shape[1:]:
            state[key] = _class_rows(state[key], old_classes, fresh[key], classes)


def start_from_head(model: AnyBEVModel | Planner, path: PathLike) -> str:
    """Load all of the head, and return a sentence on what differs. Only a new class starts untrained."""
    head = read_head(path)
    if type(head.spec) is not type(model.spec):
        raise InputError(f"{path} holds a {head.kind}, and the config a {kind_name(model)}.")
    ours, theirs = asdict(model.spec), asdict(head.spec)
    classes, old_classes = ours.pop("classes", ()), theirs.pop("classes", ())
    differing = ", ".join(f"{key}={value!r}" for key, value in theirs.items() if ours[key] != value)
    if ours.get("cameras") != theirs.get("cameras"):
        raise InputError(f"{path} has an embedding for each of its cameras. Set cameras={theirs['cameras']}.")
    state = model.state_dict()
    fit_classes(head.state, old_classes, state, classes)
    for key, fresh in state.items():
        if key.startswith(BACKBONE):
            continue
        old = head.state.get(key)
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
