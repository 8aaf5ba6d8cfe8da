"""Every use of OpenMMLab's private names. Check this file when mmengine changes."""

from collections.abc import Callable
from typing import Any

from mmengine.analysis.complexity_analysis import _DEFAULT_SUPPORTED_FLOP_OPS
from mmengine.config import Config, DictAction


def parse_option(text: str) -> Any:
    """The value in a KEY=VALUE option, as every OpenMMLab tool reads it."""
    return DictAction._parse_iterable(text)


def is_pure_python(config_file: str) -> bool:
    return Config._is_lazy_import(config_file)


def register_flop_handle(operation: str, handle: Callable) -> None:
    """Tell every later `FlopAnalyzer` how to count an operation, unless mmengine knows already."""
    _DEFAULT_SUPPORTED_FLOP_OPS.setdefault(operation, handle)


def config_tree(cfg: Config) -> dict[str, Any]:
    """A config's own nested dicts. `to_dict` gives copies."""
    return cfg._cfg_dict
