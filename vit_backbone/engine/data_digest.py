"""A hash of a dataset's labels and images, which does not change when its folder is moved."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from ..formats.fingerprint import digest, digest_files
from ..formats.token_folder import identify
from ..models.parts import walk


def data_digest(dataset: Any, config: Mapping[str, Any] | None = None) -> str:
    """Of a kind of dataset that shows nothing more, its length counts, and the names in its `config`."""
    files: list[str] = []
    entries = (entry for source in sources_of(dataset) for entry in _entries(source, config))
    labels = digest(_without_folders(entry, files) for entry in entries)
    return digest([labels, digest_files(files)])


def sources_of(dataset: Any) -> Iterator[Any]:
    """The datasets inside any that repeat or join them."""
    wrapped = getattr(dataset, "datasets", None) or [x for x in [getattr(dataset, "dataset", None)] if x]
    yield from (source for inner in wrapped for source in sources_of(inner)) if wrapped else [dataset]


def _entries(dataset: Any, config: Mapping[str, Any] | None) -> Iterator[Any]:
    if hasattr(dataset, "frames"):
        yield sorted(getattr(dataset, "rename", {}).items())
        yield from ([identify(record), *map(str, record.paths)] for record in dataset.frames)
    elif hasattr(dataset, "get_data_info"):
        yield from map(dataset.get_data_info, range(len(dataset)))
    elif isinstance(items := getattr(dataset, "items", None), list):
        yield from items
    else:
        yield len(dataset)
        yield [value for _, node in walk(config) for value in node.values() if isinstance(value, str)]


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
