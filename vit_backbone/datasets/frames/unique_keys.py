"""JSON in which no key repeats. Parsers keep the last value of such a key, and drop the others in silence."""

from collections import Counter
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files import parse_json


def repeated_key(key: str, where: str) -> InputError:
    return InputError(f"{key!r} appears twice {where}. Rename one, or remove it.")


def parse_unique_json(text: str, path: Path) -> Any:
    repeats: list[tuple[dict, str]] = []

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(result := dict(pairs)) < len(pairs):
            repeats.append((result, Counter(key for key, _ in pairs).most_common(1)[0][0]))
        return result

    content = parse_json(text, path, object_pairs_hook=mapping)
    if repeats:
        owner, key = repeats[-1]  # an earlier one may lie inside a value that was dropped
        raise InputError(f"{path}: {repeated_key(key, _place_of(owner, content))}")
    return content


def _place_of(wanted: dict, content: Any) -> str:
    pending = [(content, "")]
    while True:
        node, place = pending.pop()
        if node is wanted:
            return f"in {place.lstrip('.')}" if place else "at the top level"
        if isinstance(node, dict):
            pending += [(child, f"{place}.{key}") for key, child in node.items()]
        elif isinstance(node, list):
            pending += [(child, f"{place}[{index}]") for index, child in enumerate(node)]
