"""YOLO folders, in Ultralytics' layouts and Darknet's: boxes or polygons as shares of the image's sides."""

import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from ... import limits
from ...errors import InputError
from ...files import read_text
from ..images import is_drawing
from .label_files import find_text_labels, read_text_labels, with_images
from .listing import Listing, stem_key
from .records import Entry, Object, bounds, number
from .settings import read_settings

_LINE = re.compile(r"\d+(\.0*(e\+\d+)?)?([\s,]+[-+.\d][-+.\deE]*){3,}")
_NAME_FILES = re.compile(r"(classes|class_?names|labels|names|label_?map)\.txt|.*\.(names|labels)", re.I)
_NO_NAME = re.compile(r"|(#|//|;).*|.*[:,\[{]|[-=*]{2,}")  # a remark, a rule, or a piece of code
_HEADING = re.compile(r"([\W_]*(class(es)?|names?|labels?|categor(y|ies)|id|index|our|my|list|of))+\W*", re.I)
_LARGEST_SHARE = 2  # a box may overhang the image a little; pixels, and keypoints' flags, reach this


def _read_names(path: Path) -> list[str]:
    """A class on each line, with or without its number. `# ` starts a comment."""
    text = re.sub(r"(?m)^[ \t]*#+([ \t].*)?\r?(\n|\Z)|[ \t]+# .*", "", read_text(path, limits.LABEL_BYTES))
    lines = [re.sub(r"""^(["'])([^"']+)\1$""", r"\2", line.strip()) for line in text.strip().splitlines()]
    for index, line in enumerate(lines):
        odd_start = index == 0 and (_HEADING.fullmatch(line) if lines[1:] else re.search(r"[,;]|\D\t", line))
        if odd_start or _NO_NAME.fullmatch(line):
            raise InputError(
                f"{path} has the line {line!r:.80}, which may or may not be one class. Give each class a "
                "line and remove any other, or move the classes to data.yaml, as `names: [cat, dog]`."
            )
    numbered = {found[1]: found[2] for line in lines if (found := re.fullmatch(r"(\d+)[\s:,]+(.+)", line))}
    in_order = [numbered.get(str(index), "") for index in range(len(lines))]
    return in_order if all(in_order) else lines


def _class_names(listing: Listing, label_files: set[Path]) -> list[str]:
    """From data.yaml, or classes.txt. Other lists must agree, though one may stop early, as labelImg's do."""
    settings = listing.settings
    files = [p for p in listing.files if _NAME_FILES.fullmatch(p.name) and p not in label_files]
    lists = {path: _read_names(path) for path in files}
    nested = (read_settings(p) for p in listing.ending(".yaml", ".yml") if p.parent != settings.file.parent)
    lists |= {other.file: other.names for other in nested if other}
    source = (
        settings.file if settings.names else max(lists, key=lambda p: len(lists[p]), default=settings.file)
    )
    names = settings.names or lists.get(source, [])
    for path, theirs in lists.items():
        if theirs[: len(names)] != names[: len(theirs)]:
            raise InputError(
                f"{path} numbers the classes otherwise than {source}. Remove the list that the labels were "
                f"not made with. If that is the first, you may instead {listing.advise_excluding(path)}."
            )
    for count in settings.texts("nc"):
        if not re.fullmatch(r"[0-9]{1,9}", count) or int(count) != len(names or range(int(count))):
            raise InputError(
                f"In {settings.file}, `nc` is {count:.20}, and {len(names)} classes have a name."
            )
        names = names or _numbers(listing, int(count))
    repeated = Counter(names)
    return [f"{name}#{index}" if repeated[name] > 1 else name for index, name in enumerate(names)]


def _numbers(listing: Listing, count: int) -> list[str]:
    limits.check_limit(count, limits.CLASSES, f"Classes in {listing.root}", "Check the class numbers.")
    return list(map(str, range(count)))


def _object(fields: list[str], names: list[str], keypoints: bool) -> Object:
    index, *values = map(number, fields)
    if index != int(index) or not 0 <= index < (len(names) or np.inf):
        raise ValueError(
            f"the class number is {fields[0]:.20}, and {len(names)} classes, from 0, have a name"
        )
    if len(values) == 5 or (keypoints and len(values) > 4):  # a score, a track or keypoints follow the box
        values = values[:4]
    if len(values) < 4 or len(values) % 2 or max(map(abs, values)) >= _LARGEST_SHARE:
        raise ValueError(
            "a YOLO label is a class number, then x y width height or a polygon's x y pairs, from 0 to 1. "
            "Divide pixels by the image's width and height; for keypoints, set `kpt_shape` in data.yaml"
        )
    name = names[int(index)] if names else str(int(index))
    if len(values) > 4:
        return Object(name, bounds(values), mask=[np.array(values)])
    x, y, w, h = values
    return Object(name, (x - w / 2, y - h / 2, x + w / 2, y + h / 2))


def _with_background(listing: Listing, entries: list[Entry]) -> list[Entry]:
    """An image with no label file is background, if others in its folder have one."""
    labelled = {entry.image for entry in entries if entry.image}
    folders = {image.parent for image in labelled}
    withheld = {listing.key(path) for path in listing.excluded if path.suffix.lower() == ".txt"}
    bare = [p for p in listing.images if p not in labelled and listing.key(p) not in withheld]
    bare = [] if listing.settings.says("unlabelled", "skip") else [p for p in bare if not is_drawing(p)]
    background = [image for image in bare if image.parent in folders]
    orphans = listing.left_out["having no image"] = [e.source for e in entries if not e.image]
    stems = {stem_key(path.stem) for path in orphans}
    suspects = [image for image in bare if stem_key(image.name) in stems] or background
    if orphans and suspects and not listing.settings.texts("unlabelled"):
        orphan = next(
            (path for path in orphans if stem_key(path.stem) == stem_key(suspects[0].name)), orphans[0]
        )
        advice = listing.settings.advice("unlabelled: background", "unlabelled: skip")
        raise InputError(
            f"{len(orphans)} label files have no image, such as {orphan}, while {suspects[0]} has no labels. "
            f"If they belong together, name them alike. If not, {advice}."
        )
    found = [entry for entry in entries if entry.image] + [Entry(p.stem, p, p) for p in background]
    return sorted(found, key=lambda entry: str(entry.image))


def read_yolo(listing: Listing) -> list[Entry]:
    if not (files := find_text_labels(listing, _LINE)):
        return []
    names = _class_names(listing, set(files))
    parse = partial(_object, names=names, keypoints="kpt_shape" in listing.settings.keys)
    entries = _with_background(listing, with_images(listing, [read_text_labels(p, parse) for p in files]))
    used = (int(item.name or 0) for entry in entries for item in entry.objects)
    classes = dict.fromkeys(names or _numbers(listing, 1 + max(used, default=0)))
    for entry in entries:
        entry.classes, entry.fractions = classes, True
    return entries
