"""Reading mmengine configs, and writing one as its difference from another."""

import copy
import importlib.util
import inspect
import keyword
import os
import sys
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..errors import NO_MMDET, InputError
from ..files import LIBRARY_PREFIXES, config_path, shipped_configs
from ..formats.migrations import migrate_config
from ..models.parts import kind, walk  # noqa: F401
from .internals import parse_option

_WIDTH = 110


def require_mmdet() -> None:
    if importlib.util.find_spec("mmdet") is None:
        raise InputError(NO_MMDET)


def locate_config(name: str) -> Path:
    """A file, a library's config such as `mmdet::family/name.py`, or one of ours by its folder and name."""
    path = Path(name).expanduser()
    if name.startswith(LIBRARY_PREFIXES):
        path = Path(config_path(name))
    elif not path.exists() and (shipped_configs() / path).is_file():
        path = shipped_configs() / path
    if not path.is_file():
        raise InputError(f"The config {name} does not exist. Give a file, or mmdet::FAMILY/NAME.py.")
    return path


def load_config(name: str, options: list[str] | None = None, *, imports: bool = True) -> Config:
    """`options` are KEY=VALUE overrides, as in every OpenMMLab tool."""
    path = locate_config(name)
    sys.path += [
        folder for folder in (os.getcwd(), str(path.parent.resolve())) if folder not in sys.path
    ]  # for custom_imports
    try:
        cfg = Config.fromfile(str(path), import_custom_modules=imports)
    except InputError:
        raise
    except Exception as error:  # a config is a program
        if "mmdet::" in path.read_text(errors="replace"):
            require_mmdet()
        raise InputError(f"Cannot read the config {name}: {type(error).__name__}: {error}") from error
    if "model" not in cfg:
        raise InputError(f"The config {name} has no `model` entry.")
    migrate_config(cfg)
    for option in options or ():
        key, equals, value = option.partition("=")
        if not equals:
            raise InputError(f"--cfg-options takes KEY=VALUE, not {option!r}.")
        try:
            cfg.merge_from_dict({key: parse_option(value)})
        except (AssertionError, KeyError, TypeError) as error:
            raise InputError(f"--cfg-options {option} does not fit the config: {error}"[:300]) from error
    return cfg


class LiteralConfig(Config):
    """Its text reads back as it is. In mmengine's own, braces expand and a quote in a key breaks it."""

    @property
    def pretty_text(self) -> str:
        return "".join(f"{key} = {source(value, 0, len(key) + 3)}\n" for key, value in self.to_dict().items())

    @classmethod
    def of(cls, cfg: Config) -> "LiteralConfig":
        literal = copy.deepcopy(cfg)
        object.__setattr__(literal, "__class__", cls)
        return literal


def dotted(path: tuple) -> str:
    return ".".join(map(str, path))


def custom_imports(cfg: dict) -> list[str]:
    imports = (cfg.get("custom_imports") or {}).get("imports") or []
    return [imports] if isinstance(imports, str) else list(imports)


def difference(old: dict, new: dict) -> dict:
    """What a config that inherits `old` must say to become `new`."""
    changes = {}
    for key, value in new.items():
        if key in old and old[key] == value:
            continue
        if isinstance(value, dict) and key in old:
            merges = isinstance(old[key], dict) and set(old[key]) <= set(value)
            value = difference(old[key], value) if merges else {"_delete_": True, **value}
        changes[key] = value
    return changes


def _is_name(key: Any) -> bool:
    """Python would read other letters than ASCII's in their normal form."""
    return isinstance(key, str) and key.isascii() and key.isidentifier() and not keyword.iskeyword(key)


def source(value: Any, indent: int = 0, used: int = 0) -> str:
    """Python source for a config value. mmengine expands `{{...}}` even in strings, so braces are escaped."""
    if isinstance(value, type) or inspect.isfunction(value):  # mmengine imports a type by its full name
        value = f"{value.__module__}.{value.__name__}"
    if isinstance(value, str):
        text = repr(str(value)).replace("{", r"\x7b").replace("}", r"\x7d")
        return text if "'" in value or '"' in value else f'"{text[1:-1]}"'
    if isinstance(value, dict):
        plain = all(map(_is_name, value))
        heads = [f"{key}=" if plain else f"{source(key)}: " for key in value]
        parts = [head + source(v, indent + 4, len(head)) for head, v in zip(heads, value.values())]
        start, end = ("dict(", ")") if plain else "{}"
    elif isinstance(value, list | tuple):
        parts = [source(item, indent + 4) for item in value]
        start, end = ("[", "]") if isinstance(value, list) else ("(", ")")
    else:
        return f'float("{value}")' if isinstance(value, float) and value - value else repr(value)
    line = start + ", ".join(parts) + ("," if start == "(" and len(parts) == 1 else "") + end
    if "\n" not in line and indent + used + len(line) < _WIDTH:
        return line
    return start + "".join(f"\n{' ' * (indent + 4)}{part}," for part in parts) + f"\n{' ' * indent}{end}"
