"""YAML and JSON files as plain values. A repeated key is an error, for a parser would drop one value."""

from collections import Counter
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor

from ... import limits
from ...errors import InputError
from ...files import parse_json, read_text

_EXPANSION = 100  # values for each character of the file, which only nested aliases can pass


class _TextConstructor(SafeConstructor):
    """Every scalar but null stays text, so a folder may be called `010` or `2024-01-31`."""

    yaml_constructors = {"tag:yaml.org,2002:null": SafeConstructor.construct_yaml_null}


def read_document(path: Path) -> Any:
    """The result may be shared between callers, so it must not be changed."""
    if path.suffix.lower() != ".json":
        return parse_yaml(read_text(path, limits.YAML_BYTES), path)

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f'{path}: found duplicate key "{key}". Rename one, or remove it.')
        return mapping

    return parse_json(read_text(path), path, object_pairs_hook=unique)


@lru_cache(maxsize=limits.CAMERAS + 1)  # training opens a rig once for each split, and YAML is slow to parse
def parse_yaml(text: str, path: Path) -> Any:
    """`path` is for the message."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.max_depth = _TextConstructor, limits.NESTING

    @cache
    def size(node: Any) -> int:
        if isinstance(node, tuple):  # a key and its value
            return sum(map(size, node))
        return 1 if node.id == "scalar" else 1 + sum(map(size, node.value))

    try:
        if (root := yaml.compose(text)) is None:
            return None
        what = f"{path}: values once aliases are expanded"
        limits.check_limit(size(root), _EXPANSION * len(text), what, "Use fewer aliases.")
        return yaml.constructor.construct_document(root)
    except InputError:
        raise
    except MaxDepthExceededError as error:
        raise InputError(f"{path}: levels of nesting are past the limit of {limits.NESTING}.") from error
    except (YAMLError, RecursionError, TypeError, ValueError, AssertionError) as error:
        mark, problem = getattr(error, "problem_mark", None), str(getattr(error, "problem", error))
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{line} is not valid YAML: {' '.join(problem.split())[:200]}.") from error
