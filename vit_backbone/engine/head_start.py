"""Starting a model from a head file or a checkpoint, whose classes may differ from the model's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..formats.checkpoint import Checkpoint
from ..formats.fingerprint import changed_keys, fingerprint
from ..formats.heads import BACKBONE
from ..vit.weights.sources import State

_BACKBONE_KEYS = ("backbone.type", "backbone.pretrained", "backbone.blocks", "neck.type", "cameras")


def _class_rows(old: Tensor, old_classes: Sequence[str], fresh: Tensor, classes: Sequence[str]) -> Tensor:
    rows = [
        old[old_classes.index(name)].to(fresh) if name in old_classes else fresh[index]
        for index, name in enumerate(classes)
    ]
    return torch.cat([torch.stack(rows), old[len(old_classes) :].to(fresh)])


def fit_classes(state: State, old_classes: Sequence[str], model: Any) -> None:
    """In place, give `state` a row for each of a BEV model's classes, by name. New ones keep the model's."""
    for prefix, head in model.named_modules():
        for name, fresh in head.state_dict().items() if hasattr(head, "class_layers") else ():
            key, by_class = f"{prefix}.{name}", name.split(".")[-2:][0] in head.class_layers
            if by_class and key in state and state[key].shape[1:] == fresh.shape[1:]:
                state[key] = _class_rows(state[key], old_classes, fresh, model.classes)


def move_image_head(state: State, model: nn.Module) -> None:
    """In place, hand a trained `ImageHead` to a view transform that finds its objects with one."""
    own = model.state_dict()
    for key in [key for key in state if key.startswith("heads.0.") and key not in own]:
        if (inner := key.replace("heads.0.", "view.objects.head.")) in own:
            state[inner] = state.pop(key)


def start_from_head(model: nn.Module, architecture: dict[str, Any], head: Checkpoint, whole: bool) -> str:
    """Load all of the head file, and return a sentence on what differs from the model's `architecture`.

    Unless the model must be `whole`, a new class and a further head start untrained.
    """
    if head.architecture["type"] != architecture["type"]:
        raise InputError(
            f"{head.source} holds a {head.architecture['type']}, and the config a {architecture['type']}."
        )
    theirs, ours = (fingerprint(_with_head_list(each)) for each in (head.architecture, architecture))
    changed = [key for key in changed_keys(theirs, ours) if key not in ("classes", "freeze_backbone")]
    differing = ", ".join(f"{key}={theirs.get(key)}" for key in changed if key in theirs)
    if set(changed) & set(_BACKBONE_KEYS):
        stated = ", ".join(
            f"{key}={head.architecture[key]}"
            for key in ("backbone", "neck", "cameras")
            if key in head.architecture
        )
        raise InputError(f"{head.source} reads other features. In the config's model, set {stated}.")
    stored, state = dict(head.state), model.state_dict()
    if head.classes:
        fit_classes(stored, head.classes, model)
    known = {key.split(".")[1] for key in stored if key.startswith("heads.")}
    further = {
        key for key in state if key.startswith("heads.") and key.split(".")[1] not in known and not whole
    }
    for key in state.keys() - further:
        if not key.startswith(BACKBONE) and getattr(stored.get(key), "shape", None) != state[key].shape:
            raise InputError(
                f"{head.source} has no {key} that fits this model. In the config's model, set {differing}."
            )
    model.load_state_dict(state | {key: x for key, x in stored.items() if key in state})
    new = [name for name in architecture.get("classes", ()) if name not in (head.classes or ())]
    new += sorted({f"head {key.split('.')[1]}" for key in further})
    return (
        f"Started from the head {head.source}."
        + (f" These are new, and start untrained: {', '.join(new)}." if new else "")
        + (f" Unlike this model, it was trained with {differing}." if differing else "")
    )


def _with_head_list(architecture: dict[str, Any]) -> dict[str, Any]:
    head = architecture.get("head")
    return architecture | {"head": [head]} if isinstance(head, dict) else architecture
