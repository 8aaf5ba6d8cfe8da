"""What YOLO and KITTI share: a text file for each image, with a line for each object."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ... import limits
from ...errors import InputError
from ...files import read_text
from .listing import Listing
from .splits import find_lists

T = TypeVar("T")
_NOT_LABELS = re.compile(r"classes|labels?|label_?map|names|default|licen[cs]e|readme.*", re.IGNORECASE)
_FILES_TRIED = 20  # in a folder, to tell whether it holds labels


def _first_line(path: Path) -> str:
    return read_text(path, limits.LABEL_BYTES).strip().partition("\n")[0].strip()


def find_label_files(listing: Listing, line: re.Pattern[str]) -> list[Path]:
    """The text files of the folders in which some file starts with such a line, or all are empty."""
    lists = {path for paths in find_lists(listing).values() for path in paths}
    by_folder = defaultdict(list)
    for path in listing.ending(".txt"):
        if listing.has_image_called(path.stem) or not (_NOT_LABELS.fullmatch(path.stem) or path in lists):
            by_folder[path.parent].append(path)
    found, any_labels = [], False
    for paths in by_folder.values():
        if not (of_images := [path for path in paths if listing.has_image_called(path.stem)]):
            continue
        starts = [text for _, text in zip(range(_FILES_TRIED), filter(None, map(_first_line, of_images)))]
        labels = any(line.fullmatch(text) for text in starts)
        any_labels |= labels
        if labels or not starts:
            found += paths
    return found if any_labels else []


def parse_lines(path: Path, parse: Callable[[list[str]], T]) -> list[T]:
    """`parse` takes the fields of a line, and raises a ValueError that says what is wrong with them."""
    found = []
    for index, line in enumerate(read_text(path, limits.LABEL_BYTES).splitlines(), 1):
        try:
            if fields := line.split():
                found.append(parse(fields))
        except ValueError as error:
            raise InputError(f"{path}, line {index}: {error}.") from error
    return found
