"""A hash of a dataset's labels and images, which does not change when its folder is moved."""

import os
from collections.abc import Iterator
from typing import Any

from ..formats.fingerprint import digest, digest_files
from ..formats.token_folder import identify


def data_digest(dataset: Any) -> str:
    """Of a kind of dataset that shows nothing more, only the length counts."""
    files: list[str] = []
    labels = digest(_without_folders(entry, files) for entry in _entries(dataset))
    return digest([labels, digest_files(files)])


def _entries(dataset: Any) -> Iterator[Any]:
    if wrapped := getattr(dataset, "datasets", None) or [x for x in [getattr(dataset, "dataset", None)] if x]:
        for inner in wrapped:
            yield from _entries(inner)
    elif hasattr(dataset, "frames"):
        yield from ([identify(record), *map(str, record.paths)] for record in dataset.frames)
    elif hasattr(dataset, "get_data_info"):
        yield from map(dataset.get_data_info, range(len(dataset)))
    else:
        yield from items if isinstance(items := getattr(dataset, "items", None), list) else [len(dataset)]


def _without_folders(entry: Any, files: list[str]) -> Any:
    """Each file that the entry names goes into `files`."""
    if isinstance(entry, dict):
        return {str(key): _without_folders(value, files) for key, value in entry.items()}
    if isinstance(entry, list | tuple) and not (entry and isinstance(entry[0], float | int)):
        return [_without_folders(value, files) for value in entry]
    if isinstance(entry, os.PathLike) or (isinstance(entry, str) and os.sep in entry and len(entry) < 1024):
        files += [os.fspath(entry)] * os.path.isfile(entry)
        return os.path.basename(entry)
    return entry
