"""What VOC, YOLO and KITTI share: a label file for each image."""

import re
from collections.abc import Callable
from pathlib import Path

from ... import limits
from ...errors import InputError
from ...files import read_text
from .listing import Listing, stem_key
from .records import Entry, Object


def first_line(path: Path) -> str:
    """Empty for a file that is no text, which is reported if it is a label file."""
    try:
        return read_text(path, limits.LABEL_BYTES).strip().partition("\n")[0].strip()
    except InputError:
        return ""


def find_text_labels(listing: Listing, line: re.Pattern[str]) -> list[Path]:
    """If some image's text file starts with such a line: the files that do, and all that are an image's."""
    paths = listing.ending(".txt")
    fitting = {path for path in paths if line.fullmatch(first_line(path))}
    if not (folders := {path.parent for path in fitting if listing.has_image_called(path.stem)}):
        return []
    return [
        path
        for path in paths
        if path in fitting
        or listing.mirrors_an_image(path)
        or (path.parent in folders and listing.has_image_called(path.stem))
    ]


def read_text_labels(path: Path, parse: Callable[[list[str]], Object]) -> Entry:
    """`parse` takes the fields of a line, and raises a ValueError that says what is wrong with them."""
    objects = []
    for index, line in enumerate(read_text(path, limits.LABEL_BYTES).splitlines(), 1):
        try:
            objects += [parse(line.split())] if line.strip() else []
        except ValueError as error:
            return Entry(path.stem, None, path, fault=f"{path}, line {index}: {error}.")
    return Entry(path.stem, None, path, objects)


def with_images(listing: Listing, entries: list[Entry]) -> list[Entry]:
    """Give each entry its image. A second folder for the same images, as `labels_old/`, is left out."""
    for entry, image in zip(entries, listing.images_of({entry.source: entry.name for entry in entries})):
        entry.image, entry.name = image, entry.source.stem
    folders = {entry.source.parent for entry in entries if entry.image}
    stems = {stem_key(entry.name) for entry in entries if entry.image}
    spare = {e.source for e in entries if e.source.parent not in folders and stem_key(e.name) in stems}
    listing.left_out["being in a folder that mirrors no images"] = sorted(spare)
    return [entry for entry in entries if entry.source not in spare]
