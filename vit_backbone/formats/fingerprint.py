"""What a stored result depends on: its settings, weights and data.

A run, a comparison, a token folder and a feature cache all follow one rule. The same fingerprint continues, a
change that can be honoured is honoured, and any other stops and names what changed.
"""

import functools
import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..files import PathLike, walk_files

Fingerprint = dict[str, str]  # each setting's dotted key, with its value as JSON
_MOST_FILES_READ = 4096  # of a dataset, evenly spread; the others count by their names and sizes
_WEIGHTS_KEYS = ("pretrained", "checkpoint", "load_from", "weights")
_WEIGHTS_FILES = (".safetensors", ".bin", ".pth", ".pt", "config.json")


def fingerprint(settings: Mapping[Any, Any], prefix: str = "") -> Fingerprint:
    """Weights on this disk count by their content, so that they may move and may not change."""
    flat: Fingerprint = {}
    for key, value in settings.items():
        if isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            flat |= fingerprint(value, f"{prefix}{key}.")
        elif (
            key in _WEIGHTS_KEYS
            and isinstance(value, str)
            and os.path.exists(path := Path(value).expanduser())
        ):
            files = list(walk_files(path, _WEIGHTS_FILES)) if path.is_dir() else [path]
            flat[f"{prefix}{key}"] = f"weights {digest(map(_content, files))}"
        elif value is not None:
            flat[f"{prefix}{key}"] = json.dumps(value, default=_plain, ensure_ascii=False)
    return flat


def changed_keys(old: Fingerprint, new: Fingerprint) -> list[str]:
    return [key for key in old | new if old.get(key) != new.get(key)]


def describe_changes(keys: Sequence[str], old: Fingerprint, new: Fingerprint) -> str:
    shown = [
        f"{key} was {old.get(key, 'not set'):.60} and is {new.get(key, 'not set'):.60}" for key in keys[:3]
    ]
    return "; ".join(shown + [f"and {len(keys) - 3} more"] * (len(keys) > 3))


def digest(values: Iterable[Any]) -> str:
    """Of anything that JSON can hold, and of arrays."""
    total = hashlib.sha256()
    for value in values:
        total.update(json.dumps(value, default=_plain).encode())
    return total.hexdigest()[:16]


def digest_files(files: Sequence[PathLike]) -> str:
    """It does not change when their folder is moved or copied."""
    step = len(files) // _MOST_FILES_READ + 1
    return digest(
        [os.path.basename(file), _content(file) if index % step == 0 else os.path.getsize(file)]
        for index, file in enumerate(files)
    )


def sample_file(file: PathLike) -> str:
    """Enough of a compressed picture to tell it from others: its size, and a block of its middle and end."""
    with open(file, "rb") as opened:
        total = hashlib.sha256(str(size := os.path.getsize(file)).encode())
        for start in (size // 2, max(size - 4096, 0)):
            opened.seek(start)
            total.update(opened.read(4096))
    return total.hexdigest()


def _content(file: PathLike) -> str:
    about = os.stat(file)
    return _content_of(os.fspath(file), (about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns))


@functools.lru_cache(64)  # each frame of a video names that video
def _content_of(file: str, _version: tuple[int, ...]) -> str:
    total = hashlib.sha256()
    with open(file, "rb") as opened:
        while block := opened.read(2**20):
            total.update(block)
    return total.hexdigest()


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return getattr(value, "__name__", None) or getattr(value, "__dict__", None) or str(value)
