"""Building a model's parts, each from a dict in a config or from a module as it is."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from torch import nn

from ..errors import InputError

Part: TypeAlias = Mapping[str, Any] | nn.Module
# What a model tells those of its parts that name it. These are the model's settings, and not the part's.
SHARED_KEYS = ("dim", "token_dim", "grid", "classes")


def _registry() -> Any:
    """Imported late, so that the plain modules need no mmengine."""
    from mmengine.registry import MODELS

    return MODELS


def constructor_of(part: Mapping[str, Any]) -> Callable | None:
    if not isinstance(name := part["type"], str):
        return name
    with _registry().switch_scope_and_registry(part.get("_scope_")) as registry:
        return registry.get(name)


def build_part(part: Part, key: str, **shared: Any) -> Any:
    """`key` is the part's place in the config. It gets those of `shared` that its constructor names."""
    if isinstance(part, nn.Module):
        return part
    if not isinstance(part, Mapping) or "type" not in part:
        raise InputError(f"{key} must be a module, or a dict with its registered type, not {part!r}.")
    if (constructor := constructor_of(part)) is None:
        raise InputError(
            f"{key}: no part is registered as {part['type']!r}. List its module in the config's "
            "custom_imports, or name its library, as in 'mmdet.ResNet'."
        )
    signature = inspect.signature(constructor)
    arguments = {name: value for name, value in shared.items() if name in signature.parameters} | dict(part)
    try:
        signature.bind(
            **{name: value for name, value in arguments.items() if name not in ("type", "_scope_")}
        )
    except TypeError as error:
        raise InputError(
            f"{key}: {constructor.__name__} {error}. It takes {', '.join(signature.parameters)}. To replace "
            "an inherited part whole, add _delete_=True."
        ) from error
    return _registry().build(arguments)


def refuse_unread(keys: Mapping[str, Any], model: type, advice: str) -> None:
    if keys:
        known = [name for name in inspect.signature(model).parameters if name != "unread"]
        raise InputError(
            f"{model.__name__} does not read {', '.join(keys)}. {advice} Its keys are {', '.join(known)}."
        )


def walk(node: Any, path: tuple = ()) -> Iterator[tuple[tuple, dict]]:
    """Every dict in a config, with the keys and indices that lead to it."""
    if isinstance(node, dict):
        yield path, node
    if isinstance(node, dict | list | tuple):
        for key, child in list(node.items() if isinstance(node, dict) else enumerate(node)):
            yield from walk(child, (*path, key))


def kind(node: Mapping[str, Any]) -> str:
    """A node's type without its scope or module."""
    stated = node.get("type", "")
    return str(getattr(stated, "__name__", stated)).rpartition(".")[2]
