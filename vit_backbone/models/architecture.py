"""A model's config with nothing left to a default, so that defaults can improve and stored models stay."""

import inspect
import json
import re
from collections.abc import Mapping
from typing import Any

from mmengine.registry import MODELS, Registry

from ..errors import InputError
from .parts import SHARED_KEYS, constructor_of, kind, walk

# These say how a model is run or started, and are no part of it.
_NOT_ARCHITECTURE = ("feature_cache", "feature_cache_gb", "with_cp", "init_cfg")
_FREE = re.compile(
    r"\.(train_cfg|test_cfg|loss\w*|\w*drop\w*|speed|engine|frozen_\w+|norm_eval|with_cp|batch_augments)\b"
)


def is_free_setting(key: str) -> bool:
    """Whether a model's dotted key acts on training or prediction, and leaves the weights' meaning alone."""
    return bool(_FREE.search(key))


def architecture_of(model: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON holds it. Other people's parts stay as they are written."""
    complete = json.loads(json.dumps(model, default=lambda value: getattr(value, "__name__", repr(value))))
    for path, node in walk(complete):  # it goes on into the parts that are added
        if constructor := _our_constructor(node):
            node.update(getattr(constructor, "default_parts", lambda _: {})(node))
            node.update(
                {key: value for key, value in _defaults(constructor, path).items() if key not in node}
            )
            for key in _NOT_ARCHITECTURE:
                node.pop(key, None)
    return json.loads(json.dumps(complete))


def fill_in(model: dict[str, Any], architecture: Mapping[str, Any]) -> None:
    """In place, give each of our parts in a config the keys that it lacks from the same part there."""
    stored = dict(walk(architecture))
    for path, node in walk(model):
        if (constructor := _our_constructor(node)) and kind(stored.get(path, {})) == kind(node):
            for key, default in _defaults(constructor, path).items():
                # A None is left out where it says nothing: mmengine could not merge a dict into it.
                if key not in node and key in stored[path] and (stored[path][key], default) != (None, None):
                    check_registered(stored[path][key])
                    node[key] = stored[path][key]


def check_registered(stored: Any) -> None:
    """mmengine imports and calls whatever a `type` names, so one from a file must be a known part."""
    for _, node in walk(stored):
        if "type" in node and not (
            isinstance(node["type"], str) and _is_registered(kind(node), node["type"], MODELS)
        ):
            raise InputError(
                f"The stored model has a part {node['type']!r}, which is not registered. Import the "
                "module that registers it first, or give the run's config."
            )


def _is_registered(name: str, stated: str, registry: Registry) -> bool:
    if name in registry.module_dict and stated in (name, f"{registry.scope}.{name}"):
        return True
    return any(_is_registered(name, stated, child) for child in registry.children.values())


def _our_constructor(node: Mapping[str, Any]) -> Any:
    constructor = MODELS.module_dict.get(kind(node))
    ours = getattr(constructor, "__module__", "").startswith("vit_backbone.")
    return constructor if ours and constructor_of(node) is constructor else None


def _defaults(constructor: Any, path: tuple) -> dict[str, Any]:
    return {
        name: parameter.default
        for name, parameter in inspect.signature(constructor).parameters.items()
        if parameter.default is not parameter.empty and name not in _NOT_ARCHITECTURE
        if not (path and name in SHARED_KEYS)
    }
