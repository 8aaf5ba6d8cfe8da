"""Pascal VOC: an XML file for each image."""

from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from ... import limits
from ...errors import InputError
from ...files import check_file_size
from .listing import Listing
from .records import Annotation, Labels, number
from .splits import Contents, Entry, group_images, one_for_each_image

_FIELDS = ("name", "bndbox/xmin", "bndbox/ymin", "bndbox/xmax", "bndbox/ymax")


class _File(NamedTuple):
    image_name: str
    size: tuple[float, float]
    objects: list[tuple[str, tuple[float, ...], bool]]  # class, box, and whether it is marked difficult
    rotated: bool  # CVAT writes a rotated box as the upright one, and an angle beside it


def _parse(path: Path) -> _File | None:
    """None for XML of another kind."""
    check_file_size(path, limits.XML_BYTES)
    try:
        tree = ElementTree.parse(path).getroot()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(
            f"{path} is not a valid VOC annotation: {error}. Mend it, or save it as UTF-8 "
            'with encoding="utf-8" in its first line.'
        ) from error
    for element in tree.iter():
        element.tag = element.tag.lower()
    if tree.tag != "annotation" and tree.find("object") is None and tree.find("size") is None:
        return None
    try:
        height, width = (number((tree.findtext(f"size/{s}") or "").strip() or 0) for s in ("height", "width"))
        objects: list[tuple[str, tuple[float, ...], bool]] = []
        for item in tree.findall("object") + tree.findall("objects/object"):
            name, *edges = texts = [(item.findtext(field) or "").strip() for field in _FIELDS]
            if not all(texts):
                raise ValueError(f"object {len(objects) + 1} has no {_FIELDS[texts.index('')]}")
            difficult = (item.findtext("difficult") or "").strip().lower() in ("1", "true")
            objects.append((name, tuple(number(edge) - 1 for edge in edges), difficult))  # VOC counts from 1
    except ValueError as error:
        raise InputError(f"{path} is not a valid VOC annotation: {error}.") from error
    angles = tree.findall("object/attributes/attribute[name='rotation']/value")
    rotated = any((angle.text or "").strip("0. \n") for angle in angles)
    return _File((tree.findtext("filename") or "").strip(), (height, width), objects, rotated)


def _labels(file: _File, label_of: dict[str, int]) -> Labels:
    return Labels([Annotation(box, label_of[name], hard) for name, box, hard in file.objects], file.size)


def has_standard_layout(listing: Listing) -> bool:
    """Whether XML files lie in `Annotations/` or at the top."""
    folders = {"/".join(listing.parts(path)[:-1]).lower() for path in listing.ending(".xml")}
    return bool(folders & {"", "annotations"})


def read_voc(listing: Listing) -> Contents | None:
    files = {path: file for path in listing.ending(".xml") if (file := _parse(path))}
    if not files:
        return None
    label_of: dict[str, int] = {}  # filled once it is known which files are read
    entries = [
        Entry(
            path.stem,
            listing.image_of(path, file.image_name) or listing.image_named(file.image_name, path),
            path,
            partial(_labels, file, label_of),
        )
        for path, file in files.items()
    ]
    warnings: list[str] = []
    entries = sorted(one_for_each_image(listing, entries, warnings), key=lambda entry: entry.name)
    classes = sorted({name for entry in entries for name, _, _ in files[entry.source].objects})
    label_of |= {name: label for label, name in enumerate(classes)}
    if turned := [entry.source for entry in entries if files[entry.source].rotated]:
        warnings.append(
            f"{len(turned)} label files have rotated boxes, such as {turned[0]}. "
            "Their rotation is not applied; label them upright."
        )
    return Contents("VOC", classes, group_images(listing, entries), warnings)
