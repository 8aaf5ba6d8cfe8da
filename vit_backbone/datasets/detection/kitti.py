"""The 2D boxes of KITTI's object labels."""

import re
from functools import partial

from .listing import Listing
from .records import EVERY_CLASS, Annotation, Labels, number
from .splits import Contents, Entry, group_images, one_for_each_image
from .text_labels import find_label_files, parse_lines

_LINE = re.compile(r"[^\d\s:][^:]{0,200}?(\s+[-+.\d][-+.\deE]*){14,15}")
_NUMBERS = 14  # after the class; a score may follow
_Object = tuple[str, tuple[float, ...]]


def _object(fields: list[str]) -> _Object:
    start = next((i for i in range(1, len(fields)) if re.fullmatch(r"[-+.\d]+", fields[i])), len(fields))
    if len(fields) - start not in (_NUMBERS, _NUMBERS + 1):
        raise ValueError(f"a KITTI label is a class and {_NUMBERS} numbers, not {len(fields) - start}")
    return " ".join(fields[:start]), tuple(map(number, fields[start + 3 : start + 7]))


def _labels(objects: list[_Object], label_of: dict[str, int]) -> Labels:
    return Labels(
        [Annotation(box, label_of.get(name, EVERY_CLASS), name not in label_of) for name, box in objects]
    )


def read_kitti(listing: Listing) -> Contents | None:
    files = {path: parse_lines(path, _object) for path in find_label_files(listing, _LINE)}
    if not files:
        return None
    label_of: dict[str, int] = {}  # filled once it is known which files are read
    entries = [
        Entry(path.stem, listing.image_of(path), path, partial(_labels, objects, label_of))
        for path, objects in files.items()
    ]
    warnings: list[str] = []
    entries = one_for_each_image(listing, entries, warnings)
    classes = sorted({name for e in entries for name, _ in files[e.source] if name.lower() != "dontcare"})
    label_of |= {name: label for label, name in enumerate(classes)}
    groups = group_images(listing, entries)
    # The usual test.txt numbers the unlabelled `testing/` images, from 0 again.
    others = {entry.image for name, group in groups.items() if name != "test" for entry in group.entries}
    if "test" in groups and any(entry.image in others for entry in groups["test"].entries):
        del groups["test"]
    return Contents("KITTI", classes, groups, warnings)
