"""COCO: a JSON file for each split, or for each batch of images."""

import os
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from ... import limits
from ...errors import InputError
from ...files import check_file_size, parse_json, read_text
from ..split_names import split_hinted
from .listing import Listing
from .records import Entry, Object, Split, around_rotated, bounds, number
from .settings import Settings

_SECTIONS = ("images", "annotations", "categories")
_SECTION_OF = {"image_id": "images", "category_id": "categories"}
_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_")
_BESIDE_INSTANCES = ("panoptic_", "stuff_", "labels_")  # other tasks, if there is an instances_ file
_FAULTS = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
_MOST_CROWDS = 1 / 3  # of the objects; COCO's own share is 1%
Json = dict[str, Any]


def _compact(item: Json) -> Json:
    """Polygons are most of a file, and take a quarter of the memory as arrays."""
    polygons = item.get("segmentation")
    if polygons and isinstance(polygons, list):
        try:
            nested = polygons if isinstance(polygons[0], list) else [polygons]
            item["segmentation"] = [np.array(polygon, float).ravel() for polygon in nested if polygon]
        except _FAULTS:
            item["segmentation"] = None  # a box detector does not need it; a mask detector refuses the data
    return item


def _load(path: Path) -> Json | None:
    """None for JSON of another kind, such as the `.gt.json` that `test` writes."""
    check_file_size(path, limits.JSON_BYTES)
    raw = path.read_bytes().replace(b"\0", b"")  # so that words are found in UTF-16 too
    if not raw and split_hinted(path.stem):
        raise InputError(f"{path} is empty. Export it again, or remove it.")
    ours = path.name.endswith(".gt.json") and b'"file_name"' not in raw
    if ours or not any(word in raw for word in (b'"annotations"', b'"categories"', b'"file_name"')):
        return None
    del raw
    content = parse_json(read_text(path), path, object_hook=_compact)
    if not isinstance(content, dict) or len(content.keys() & set(_SECTIONS)) < 2:
        return None
    return {key: value for key, value in content.items() if value is not None}


def _invalid(source: Path, error: Exception, where: str = "") -> str:
    cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
    return f"{source} is not valid COCO: {where}{cause}."


def _id(value: Any) -> str:
    """1, "1" and 1.0, as pandas writes it, are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _items(content: Json) -> list[Json]:
    return [item for item in content.get("annotations", ()) if isinstance(item, dict)]


def _category_names(content: Json) -> dict[str, str]:
    """By id."""
    names: dict[str, str] = {}
    for category in content["categories"]:
        key, name = _id(category["id"]), category["name"]
        if not isinstance(name, str | int) or name == "":
            raise ValueError(f"category {key} has no name")
        if names.setdefault(key, str(name)) != str(name):
            raise ValueError(f"the categories {names[key]!r} and {name!r} have the same id, {key}")
    return names


def _box(item: Json) -> tuple[float, ...]:
    """Tools that draw outlines may leave `bbox` empty."""
    stated, mask = item.get("bbox"), item.get("segmentation")
    if mask and stated in (None, [], [0, 0, 0, 0]):
        if isinstance(mask, list):
            return bounds([number(value) for polygon in mask for value in polygon])
        stated = _rle_box(mask)
    if not isinstance(stated, list) or len(stated) != 4:
        raise ValueError(f"its bbox is {item['bbox']!r:.80}, not [x, y, width, height], and it has no mask")
    x, y, w, h = map(number, stated)
    attributes = item["attributes"] if isinstance(item.get("attributes"), dict) else {}
    return around_rotated((x, y, x + w, y + h), 0 if mask else number(attributes.get("rotation") or 0))


def _rle_box(mask: Json) -> list[float]:
    from pycocotools.mask import frPyObjects, toBbox

    return toBbox(frPyObjects(mask, *mask["size"]) if isinstance(mask["counts"], list) else mask).tolist()


def _is_crowd(item: Json) -> bool:
    """CVAT, which is known by its `attributes`, sets `iscrowd` for every object that was painted."""
    painted = isinstance(item.get("segmentation"), dict) and "attributes" in item
    return bool(number(item.get("iscrowd") or 0)) and not painted


def _entries(listing: Listing, source: Path, content: Json, names: dict[str, str]) -> list[Entry]:
    used = {_id(item.get("category_id")) for item in _items(content)}
    classes: dict[str, int | None] = dict.fromkeys(names.values())
    classes |= {names[key]: int(key) for key in sorted(names, key=used.__contains__) if key.isdecimal()}
    objects: dict[str, list[Object]] = {_id(image["id"]): [] for image in content["images"]}
    if len(objects) < len(content["images"]):
        repeated = Counter(_id(image["id"]) for image in content["images"]).most_common(1)[0][0]
        raise ValueError(f"two images have the same id, {repeated}")
    learn, ignore = (listing.settings.says("crowd", choice) for choice in ("learn", "ignore"))
    fault = "" if "annotations" in content else _invalid(source, KeyError("annotations"))
    for index, item in enumerate(content.pop("annotations", ())):
        try:
            for key, known in (("image_id", objects), ("category_id", names)):
                if _id(item[key]) not in known:
                    raise ValueError(f"its {key}, {item[key]!r}, is not among the {_SECTION_OF[key]}")
            crowd = bool(number(item.get("iscrowd") or 0)) if ignore else _is_crowd(item) and not learn
            area = number(item.get("area") or 0) or None  # 0 or null means that it was not measured
            found = Object(names[_id(item["category_id"])], _box(item), crowd, item.get("segmentation"), area)
            objects[_id(item["image_id"])].append(found)
        except _FAULTS as error:
            called = item["id"] if isinstance(item, dict) and "id" in item else f"number {index + 1}"
            fault = _invalid(source, error, f"annotation {called}: ")
            break
    return [
        Entry(
            image["file_name"],
            path,
            source,
            objects[_id(image["id"])],
            (number(image.get("height") or 0), number(image.get("width") or 0)),
            classes,
            image["id"] if isinstance(image["id"], int) else _id(image["id"]),
            fault=fault,
        )
        for image, path in zip(content["images"], _images(listing, source, content))
    ]


def _images(listing: Listing, source: Path, content: Json) -> list[Path | None]:
    """Label Studio writes URLs. A path may also lead out of the folder."""
    stated = [image["file_name"] for image in content["images"]]
    names = [name if listing.has_image_called(name) else unquote(name) for name in stated]
    found = listing.images_named([(name.rpartition("?d=")[2], source) for name in names])
    return [
        image or next(filter(os.path.isfile, (source.parent / name, listing.root / name)), None)
        for image, name in zip(found, stated)
    ]


def _check_crowds(listing: Listing, entries: list[Entry]) -> None:
    crowds = [e.source for e in entries for item in e.objects if item.ignore and isinstance(item.mask, dict)]
    total = sum(len(entry.objects) for entry in entries)
    if len(crowds) > _MOST_CROWDS * total and not listing.settings.texts("crowd"):
        advice = listing.settings.advice("crowd: learn", "crowd: ignore")
        raise InputError(
            f"{len(crowds)} of {total} objects have iscrowd 1, as in {crowds[0]}. Crowds are not learned, "
            f"but some tools mark every painted mask so. To say which these are, {advice}."
        )


def check_corners(split: Split, settings: Settings) -> None:
    """Boxes that were written as two corners overhang, and each fits its image when read that way."""
    boxes = [(item.unclipped or item.box, record) for record in split.records for item in record.annotations]
    past = [r.path.name for (_, _, right, bottom), r in boxes if right > r.width or bottom > r.height]
    fit = (x < right - x <= r.width and y < bottom - y <= r.height for (x, y, right, bottom), r in boxes)
    if len(past) > len(boxes) / 5 and all(fit) and not settings.says("allow", "overhang"):
        raise InputError(
            f"In {split.origin}, {len(past)} boxes overhang, as in {past[0]}, and none would if `bbox` held "
            f"two corners. Convert them to x, y, width, height, or {settings.advice('allow: [overhang]')}."
        )


def read_coco(listing: Listing) -> list[Entry]:
    paths = listing.ending(".json")
    others = _OTHER_TASKS + _BESIDE_INSTANCES * any(path.name.startswith("instances_") for path in paths)
    files = {path: content for path in paths if not path.name.startswith(others) and (content := _load(path))}
    names, entries = {}, []
    used: set[tuple[str, str | None]] = set()
    try:
        for source, content in files.items():
            names[source] = _category_names(content)
            used |= {
                (key, names[source].get(key)) for key in {_id(i.get("category_id")) for i in _items(content)}
            }
        # Categories of one name become `name#id`, unless only one has boxes, as in Roboflow's files.
        for source, own in names.items():
            repeated = Counter(name for key, name in own.items() if (key, name) in used)
            own = {key: f"{name}#{key}" if repeated[name] > 1 else name for key, name in own.items()}
            entries += _entries(listing, source, files.pop(source), own)
    except InputError:
        raise
    except _FAULTS as error:
        raise InputError(_invalid(source, error)) from error
    _check_crowds(listing, entries)
    return entries
