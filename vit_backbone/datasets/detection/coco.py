"""COCO: a JSON file for each split, or for each batch of images."""

import os
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...files import parse_json, read_text
from ..split_names import split_in_path
from .listing import Listing
from .records import Annotation, Labels, number
from .splits import UNSPLIT, Contents, Entry, Group, group_images

_SECTIONS = ("images", "annotations", "categories")
_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_")
_BESIDE_INSTANCES = ("panoptic_", "stuff_", "labels_")  # other tasks, if there is an instances_ file
_FAULTS = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


def _compact(item: dict[str, Any]) -> dict[str, Any]:
    """Polygons are most of a file, and take a quarter of the memory as arrays."""
    polygons = item.get("segmentation")
    if polygons and isinstance(polygons, list):
        try:
            nested = polygons if isinstance(polygons[0], list) else [polygons]
            item["segmentation"] = [np.array(polygon, float).ravel() for polygon in nested if polygon]
        except (TypeError, ValueError, OverflowError):
            item["segmentation"] = None  # a box detector does not need it; a mask detector refuses the data
    return item


def _load(path: Path) -> dict[str, Any] | None:
    """None for JSON of another kind."""
    text = read_text(path)
    if not any(f'"{section}"' in text for section in _SECTIONS):
        return None
    content = parse_json(text, path, object_hook=_compact)
    if not isinstance(content, dict) or len(content.keys() & set(_SECTIONS)) < 2:
        return None
    return {key: value for key, value in content.items() if value is not None}


def _load_files(listing: Listing) -> tuple[dict[Path, dict[str, Any]], list[Path]]:
    """The COCO files with their contents, and the other JSON files. Deep ones count if no others do."""
    paths = listing.ending(".json")
    has_instances = any(path.name.startswith("instances_") for path in paths)
    paths = [p for p in paths if not p.name.startswith(_OTHER_TASKS + _BESIDE_INSTANCES * has_instances)]
    files: dict[Path, dict[str, Any]] = {}
    for deep in (False, True):
        splits = {split_in_path(listing.parts(path)) for path in files}
        for path in paths:
            split = split_in_path(listing.parts(path))
            wanted = not splits or (split is not None and split not in splits)
            if (len(listing.parts(path)) > 2) == deep and wanted and (content := _load(path)):
                files[path] = content
    return files, [path for path in paths if path not in files]


def _looks_like_coco(path: Path) -> bool:
    try:
        text = read_text(path)
    except InputError:
        return False
    return all(f'"{section}"' in text for section in _SECTIONS)


def _invalid(source: Path, error: Exception, where: str = "") -> InputError:
    cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
    return InputError(f"{source} is not valid COCO: {where}{cause}.")


def _find_image(listing: Listing, source: Path, name: str) -> Path | None:
    root, subset = listing.root, source.stem.removeprefix("instances_")
    name = name.replace("\\", "/")
    for folder in ((root, subset), (root, "images", subset), (source.parent,)):
        if os.path.isfile(path := os.path.join(*folder, name)):
            return Path(os.path.normpath(path)) if ".." not in root.parts else Path(path)
    found = listing.image_named(name, source)
    return found or next((p / name for p in (root / "images", root) if os.path.isfile(p / name)), None)


def _id(value: Any) -> str:
    """1, "1" and 1.0, as pandas writes it, are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _category_names(content: dict[str, Any]) -> dict[str, str]:
    names: dict[str, str] = {}
    for category in content["categories"]:
        key, name = _id(category["id"]), category["name"]
        if not isinstance(name, str | int) or name == "":
            raise ValueError(f"category {key} has no name")
        if names.setdefault(key, str(name)) != str(name):
            raise ValueError(f"the categories {names[key]!r} and {name!r} have the same id, {key}")
    return names


def _annotation(item: dict[str, Any], names: dict[str, str], label_of: dict[str, int]) -> Annotation:
    if (name := names.get(_id(item["category_id"]))) is None:
        raise ValueError(f"its category_id, {item['category_id']!r}, is not among the categories")
    if name not in label_of:
        raise ValueError(
            f"its class, {name!r}, is not among the training file's ({', '.join(label_of):.200}). "
            "Rename it, or add it to that file's categories"
        )
    if not isinstance(item["bbox"], list) or len(item["bbox"]) != 4:
        raise ValueError(f"its bbox is {item['bbox']!r:.80}, not [x, y, width, height]")
    x, y, w, h = map(number, item["bbox"])
    crowd = bool(number(item.get("iscrowd") or 0))
    area = number(item.get("area") or 0) or None  # tools write 0 or null where they did not measure it
    return Annotation((x, y, x + w, y + h), label_of[name], crowd, item.get("segmentation"), area)


def _labels(source: Path, image: dict[str, Any], annotations: list[Annotation], faults: list) -> Labels:
    if faults:
        raise faults[0]
    try:
        size = number(image.get("height") or 0), number(image.get("width") or 0)
    except ValueError as error:
        raise _invalid(source, error, f"the size of {image['file_name']}: ") from error
    return Labels(annotations, size, image["id"] if isinstance(image["id"], int) else _id(image["id"]))


def _entries(
    listing: Listing, source: Path, content: dict[str, Any], label_of: dict[str, int]
) -> list[Entry]:
    names = _category_names(content)
    by_image: dict[str, list[Annotation]] = {}
    for image in content["images"]:
        if _id(image["id"]) in by_image:
            raise ValueError(f"two images have the same id, {image['id']}")
        by_image[_id(image["id"])] = []
    faults = [] if "annotations" in content else [_invalid(source, KeyError("annotations"))]
    for index, item in enumerate(content.pop("annotations", ())):
        try:
            if _id(item["image_id"]) not in by_image:
                raise ValueError(f"its image_id, {item['image_id']!r}, is not among the images")
            by_image[_id(item["image_id"])].append(_annotation(item, names, label_of))
        except _FAULTS as error:
            called = item["id"] if isinstance(item, dict) and "id" in item else f"number {index + 1}"
            faults.append(_invalid(source, error, f"annotation {called}: "))
            break
    return [
        Entry(
            image["file_name"],
            _find_image(listing, source, image["file_name"]),
            source,
            partial(_labels, source, image, by_image[_id(image["id"])], faults),
        )
        for image in content["images"]
    ]


def _category_ids(content: dict[str, Any]) -> dict[str, int]:
    """Of two categories with one name, as Roboflow writes them, the one that boxes use."""
    items = [item for item in content.get("annotations", ()) if isinstance(item, dict)]
    used = {_id(item.get("category_id")) for item in items}
    names = sorted(_category_names(content).items(), key=lambda pair: pair[0] in used)
    return {name: int(key) for key, name in names if key.isdecimal()}


def _rotation_warning(source: Path, content: dict[str, Any]) -> list[str]:
    """CVAT writes a rotated box as the upright one, and an angle beside it."""
    items = [item for item in content.get("annotations", ()) if isinstance(item, dict)]
    turned = [i for i in items if isinstance(i.get("attributes"), dict) and i["attributes"].get("rotation")]
    if not turned:
        return []
    return [
        f"{source} has {len(turned)} rotated boxes, such as annotation {turned[0].get('id')}. "
        "Their rotation is not applied; label them upright, or as polygons."
    ]


def read_coco(listing: Listing) -> Contents | None:
    files, others = _load_files(listing)
    if not files:
        return None
    by_split = defaultdict(list)
    for path in files:
        by_split[split_in_path(listing.parts(path)) or UNSPLIT].append(path)
    training = next((by_split[s] for s in ("train", "trainval", UNSPLIT) if s in by_split), list(files))
    warnings = [
        f"{path} is not read: it is not a COCO file with images, annotations and categories."
        for path in others
        if split_in_path([path.stem]) not in (None, *by_split)
    ]
    warnings += [
        f"{path} is not read, as {next(iter(files))} is nearer the top. To use both, move it up."
        for path in others
        if len(listing.parts(path)) > 2 and _looks_like_coco(path)
    ]
    label_of: dict[str, int] = {}
    groups = {}
    try:
        for source in training:
            for name in _category_names(files[source]).values():
                label_of.setdefault(name, len(label_of))
        for split, paths in by_split.items():
            origin = ", ".join("/".join(listing.parts(path)) for path in paths)
            groups[split] = Group(origin, category_ids={})
            for source in paths:
                content = files.pop(source)
                warnings += _rotation_warning(source, content)
                groups[split].category_ids = _category_ids(content) if len(paths) == 1 else {}
                groups[split].entries += _entries(listing, source, content, label_of)
    except InputError:
        raise
    except _FAULTS as error:
        raise _invalid(source, error) from error
    return Contents("COCO", list(label_of), _divided(listing, groups), warnings)


def _divided(listing: Listing, groups: dict[str, Group]) -> dict[str, Group]:
    """Where the files name no splits, the images' folders or lists such as val.txt may."""
    pools = [split for split in groups if split != "test"]
    if pools not in ([UNSPLIT], ["trainval"]):
        return groups
    pool = groups[pools[0]]
    images = {entry.image for entry in pool.entries}
    if None in images or len(images) < len(pool.entries):  # reading the split reports these
        return groups
    parts = group_images(listing, pool.entries)
    scored = parts.keys() & {"val", "test"}
    if not scored or scored == parts.keys() or scored & groups.keys():
        return groups
    if any(entry.image is None for part in parts.values() for entry in part.entries):  # lists of other data
        return groups
    for part in parts.values():
        part.origin, part.category_ids = f"{pool.origin}, {part.origin}", pool.category_ids
    return parts | {split: group for split, group in groups.items() if split == "test"}
