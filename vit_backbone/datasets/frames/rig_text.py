"""A rig file's YAML or JSON as plain values, without repeated keys and with bounds on its expansion."""

from collections import ChainMap
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from ... import limits
from ...errors import InputError
from ...files import read_text
from .record import naming
from .unique_keys import parse_unique_json, repeated_key

_EXPANSION = 100  # values for each character of the file, which only nested aliases can pass
_NULL = ("", "~", "null", "Null", "NULL")


class _Loader(yaml.BaseLoader):
    """Every scalar but null stays text, so a camera may be called `on` or `010`."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.depth, self.budget = 0, _EXPANSION * len(text)
        self.sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        limits.check_limit(self.depth, limits.NESTING, "levels of nesting", "Check the brackets.")
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        if id(node) not in self.sizes and node.id != "scalar":
            children = node.value if node.id == "sequence" else [part for pair in node.value for part in pair]
            self.sizes[id(node)] = size = 1 + sum(self.sizes.get(id(child), 1) for child in children)
            limits.check_limit(size, self.budget, "values once aliases are expanded", "Use fewer aliases.")
        return node

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in _NULL else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict:
        if any(key.id != "scalar" for key, _ in node.value):
            raise InputError(
                f"a key after line {node.start_mark.line + 1} is not a name. Check the brackets."
            )
        mapping = {}
        for key, value in node.value:
            if key.value in mapping:
                raise repeated_key(key.value, f"after line {node.start_mark.line + 1}")
            mapping[key.value] = self.construct_object(value, deep)
        merged = mapping.pop("<<", [])
        return {**ChainMap(*(merged if isinstance(merged, list) else [merged])), **mapping}


@lru_cache(maxsize=1)  # training opens a file once for each split, and YAML is slow to parse
def _parse_yaml(text: str) -> Any:
    return yaml.load(text, _Loader)


def read_rig_text(path: Path) -> Any:
    """The result may be shared between callers, so it must not be changed."""
    is_json = path.suffix.lower() == ".json"
    text = read_text(path, limits.JSON_BYTES if is_json else limits.YAML_BYTES)
    if is_json:
        return parse_unique_json(text, path)
    try:
        with naming(path):
            return _parse_yaml(text)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from error
