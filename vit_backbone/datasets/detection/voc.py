"""Pascal VOC: an XML file for each image."""

from pathlib import Path
from xml.etree import ElementTree

from ... import limits
from ...errors import InputError
from ...files import check_file_size
from .label_files import with_images
from .listing import Listing
from .records import Entry, Object, around_rotated, number

_FIELDS = ("name", "bndbox/xmin", "bndbox/ymin", "bndbox/xmax", "bndbox/ymax")


def _text(element: ElementTree.Element, field: str) -> str:
    return (element.findtext(field) or "").strip()


def _object(item: ElementTree.Element) -> Object:
    name, *edges = texts = [_text(item, field) for field in _FIELDS]
    if not all(texts):
        raise ValueError(f"an object has no {_FIELDS[texts.index('')]}")
    box = tuple(number(edge) - 1 for edge in edges)  # VOC counts from 1
    degrees = number(_text(item, "attributes/attribute[name='rotation']/value") or 0)
    return Object(name, around_rotated(box, degrees), _text(item, "difficult").lower() in ("1", "true"))


def _read(listing: Listing, path: Path) -> Entry | None:
    """None for XML of another kind."""
    check_file_size(path, limits.XML_BYTES)
    try:
        tree = ElementTree.parse(path).getroot()
        for element in tree.iter():
            element.tag = element.tag.rpartition("}")[2].lower()  # without any namespace
        if tree.tag != "annotation" and tree.find("object") is None and tree.find("size") is None:
            return None
        size = number(_text(tree, "size/height") or 0), number(_text(tree, "size/width") or 0)
        objects = list(map(_object, tree.findall("object") + tree.findall("objects/object")))
    except (OSError, ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(
            f"{path} is not a valid VOC annotation: {error}. Mend it and save it as UTF-8, or "
            f"{listing.advise_excluding(path)}."
        ) from error
    return Entry(_text(tree, "filename"), None, path, objects, size)


def read_voc(listing: Listing) -> list[Entry]:
    entries = [entry for path in listing.ending(".xml") if (entry := _read(listing, path))]
    return entries and sorted(with_images(listing, entries), key=lambda entry: entry.name)
