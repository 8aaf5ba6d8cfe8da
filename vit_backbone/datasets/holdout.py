"""Keeping the images that are scored apart from those that are trained on."""

import hashlib
import itertools
import re
import zlib
from collections import defaultdict
from pathlib import Path

from .images import read_image

Shared = dict[tuple[str, str], list[tuple[Path, Path]]]
_SPLIT_COLUMNS = ("split", "subset", "set", "data set", "partition", "is_valid", "is_val", "is_train")


def held_out(names: list[str]) -> set[str]:
    """For data with no validation split: a fifth of the names, the same on every run."""
    shuffled = sorted(names, key=lambda name: (zlib.crc32(name.encode(errors="replace")), name))
    return set(shuffled[: max(len(names) // 5, 1)])


def assigns_splits(table: Path) -> bool:
    """Whether a file is called `split`, or is a table with a column of splits, as `metadata.csv` may be."""
    if table.stem.lower() in ("split", "splits"):
        return True
    if table.suffix.lower() not in (".csv", ".tsv"):
        return False
    with table.open(encoding="utf-8-sig", errors="replace") as file:
        columns = {cell.strip(" \"'\n").lower() for cell in re.split("[,;\t]", file.readline(4096))}
    return not columns.isdisjoint(_SPLIT_COLUMNS)


def shared_images(splits: dict[str, list[Path]]) -> Shared:
    """For each pair of splits, the images of the first that the second has too, each with its copy there."""
    by_size = defaultdict[int, list[tuple[str, Path]]](list)
    for name, paths in splits.items():
        for path in filter(Path.is_file, paths):
            by_size[path.stat().st_size].append((name, path))
    by_content = defaultdict[bytes, dict[str, dict[Path, None]]](lambda: defaultdict(dict))
    for files in by_size.values():
        for name, path in files if len({name for name, _ in files}) > 1 else ():
            by_content[hashlib.sha256(path.read_bytes()).digest()][name][path] = None
    shared: Shared = {pair: [] for pair in itertools.combinations(splits, 2)}
    for copies, (first, second) in itertools.product(by_content.values(), shared):
        if first in copies and second in copies:
            copy = next(iter(copies[second]))
            pairs = [(path, path if path in copies[second] else copy) for path in copies[first]]
            shared[first, second] += [(a, b) for a, b in pairs if a == b] if _is_blank(copy) else pairs
    return shared


def _is_blank(path: Path) -> bool:
    """Blank frames are alike without being copies."""
    pixels = read_image(path)
    return bool((pixels == pixels[0, 0]).all())


def scored_images(shared: Shared) -> list[Path]:
    """The training images that are also scored."""
    return sorted({path for (first, _), pairs in shared.items() if first == "train" for path, _ in pairs})
