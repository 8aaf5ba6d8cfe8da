"""The 2D boxes of KITTI's object labels."""

import re

from .label_files import find_text_labels, read_text_labels, with_images
from .listing import Listing
from .records import Entry, Object, number

_LINE = re.compile(r"[^\d\s:][^:]{0,200}?(\s+[-+.\d][-+.\deE]*){14,15}")
_NUMBERS = 14  # after the class; a score may follow


def _object(fields: list[str]) -> Object:
    start = next((i for i in range(1, len(fields)) if re.fullmatch(r"[-+.\d]+", fields[i])), len(fields))
    if len(fields) - start not in (_NUMBERS, _NUMBERS + 1):
        raise ValueError(f"a KITTI label is a class and {_NUMBERS} numbers, not {len(fields) - start}")
    name, box = " ".join(fields[:start]), tuple(map(number, fields[start + 3 : start + 7]))
    return Object(None, box, True) if name.lower() == "dontcare" else Object(name, box)


def read_kitti(listing: Listing) -> list[Entry]:
    entries = [read_text_labels(path, _object) for path in find_text_labels(listing, _LINE)]
    return entries and with_images(listing, entries)
