"""YAML as plain text values, with bounds on what it may expand to."""

from collections import Counter
from typing import Any

import yaml

from ... import limits
from ...errors import InputError

_EXPANSION = 100  # values for each character of the file, which only nested aliases can pass


class _Loader(yaml.BaseLoader):
    """Every scalar stays text, so a camera may be called `on` or `010`. A repeated key is refused."""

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

    def construct_mapping(self, node: Any, deep: bool = False) -> dict:
        for key, count in Counter(str(key.value) for key, _ in node.value).most_common(1):
            if count > 1:
                raise InputError(f"{key!r} appears twice after line {node.start_mark.line + 1}. Keep one.")
        mapping = super().construct_mapping(node, deep)
        return {**mapping.pop("<<", {}), **mapping}


def parse_yaml(text: str) -> Any:
    return yaml.load(text, _Loader)
