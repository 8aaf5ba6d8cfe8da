"""YOLO folders, in Ultralytics' layouts and Darknet's: boxes or polygons as shares of the image's sides."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ... import limits
from ...errors import InputError
from ...files import read_text
from ..images import is_drawing
from ..split_names import split_called, split_in_path
from .listing import Listing
from .records import Annotation, Labels, number
from .splits import Contents, Entry, Group, group_images, one_for_each_image, read_lists, with_the_rest
from .text_labels import find_label_files, parse_lines

_LINE = re.compile(r"\d[\d.]*([\s,]+[-+.\d][-+.\deE]*){3,}")
_NAME_FILES = ("classes.txt", "labels.txt", "names.txt", "labelmap.txt")
_LARGEST_SHARE = 2  # a box may overhang the image a little; a larger number is in pixels


def _read_settings(listing: Listing, warnings: list[str]) -> tuple[Path | None, dict[str, Any]]:
    """The YAML file that names the classes. Its values stay text, so a class may be called `no`."""
    found = {}
    for path in listing.ending(".yaml", ".yml"):
        if "names" not in (text := read_text(path, limits.LABEL_BYTES)):
            continue
        try:
            content = yaml.load(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}.") from error
        if isinstance(content, dict) and "names" in content:
            found[path] = content
    rank = {path: (len(path.parts), path.stem.lower() not in ("data", "dataset")) for path in found}
    best = [path for path in found if rank[path] == min(rank.values())]
    if other := next(
        (path for path in best[1:] if _classes_in(path, found[path]) != _classes_in(best[0], found[best[0]])),
        None,
    ):
        raise InputError(f"{best[0]} and {other} name different classes. Keep one, as data.yaml.")
    if not best:
        return None, {}
    names = _classes_in(best[0], found[best[0]])
    for path in (*found, *_name_files(listing)):
        with suppress(InputError):  # then it is no list of classes
            theirs = _classes_in(path, found[path]) if path in found else _lines(path)
            if theirs != names[: len(theirs)]:
                warnings.append(
                    f"{path} numbers the classes otherwise than {best[0]}, which is used for every label "
                    "file. Renumber the labels that were made with the first, or remove it."
                )
                break
    return best[0], found[best[0]]


def _classes_in(path: Path, settings: dict[str, Any]) -> list[str]:
    names = settings["names"]
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise InputError(f"In {path}, `names` must list the classes, or number them from 0 with no gap.")
    return names


def _name_files(listing: Listing) -> list[Path]:
    return [p for p in listing.files if p.name.lower() in _NAME_FILES or p.suffix in (".names", ".labels")]


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path, limits.LABEL_BYTES).strip().splitlines()]


def _listed_classes(listing: Listing) -> list[str]:
    """From classes.txt or obj.names. Each split may have its own copy."""
    paths = _name_files(listing)
    lists = {path: _lines(path) for path in paths}
    if other := next((path for path in paths if lists[path] != lists[paths[0]]), None):
        raise InputError(f"{paths[0]} and {other} name different classes. Make them agree, or keep one.")
    if paths and not all(lists[paths[0]]):
        raise InputError(f"{paths[0]} has an empty line between its classes. Remove it, or name that class.")
    return lists[paths[0]] if paths else []


def _annotation(fields: list[str], labels: list[int], keypoints: bool) -> Annotation:
    """`labels` gives the label of each class number."""
    index, *values = map(number, fields)
    if index != int(index) or not 0 <= index < len(labels):
        raise ValueError(f"the class number is {fields[0]}, but only 0 to {len(labels) - 1} have a name")
    if len(values) == 5 or (keypoints and len(values) > 4):  # a score, a track or keypoints follow the box
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        raise ValueError("a YOLO label is a class number, then x y width height, or a polygon's x y pairs")
    if (largest := max(map(abs, values))) > _LARGEST_SHARE:
        raise ValueError(f"{largest:g} is not between 0 and 1. Divide pixels by the image's width and height")
    if len(values) == 4:
        x, y, w, h = values
        return Annotation((x - w / 2, y - h / 2, x + w / 2, y + h / 2), labels[int(index)], False)
    xs, ys = values[::2], values[1::2]
    return Annotation((min(xs), min(ys), max(xs), max(ys)), labels[int(index)], False, [np.array(values)])


def _locate(listing: Listing, settings_file: Path, stated: str) -> Path | None:
    """The longest ending of a path that exists here. The start is often its author's home folder."""
    parts = [part for part in stated.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    endings = [parts[start:] for start in range(len(parts))] or [[]]
    known = {folder for path in listing.images for folder in path.parents} | set(listing.ending(".txt"))
    for ending in endings:
        if ending is not endings[0] and split_in_path(ending) != split_in_path(parts[-2:]):
            continue  # `images` is not what is left of `valid/images`
        for base in (settings_file.parent, listing.root):
            if base.joinpath(*ending) in known:
                return base.joinpath(*ending)
    return None


def _stated_places(
    listing: Listing, path: Path, settings: dict[str, Any]
) -> dict[str, dict[str, Path | None]]:
    """For each split that the YAML file states, its folders or lists, and where each is found."""
    places = {}
    for key, value in settings.items():
        if (split := split_called(key)) and value not in ("", "null", "~", "None", []):
            stated = value if isinstance(value, list) else [value]
            if not all(isinstance(item, str) for item in stated):
                raise InputError(f"In {path}, `{key}` must be a folder, a text file, or a list of them.")
            places[split] = {item: _locate(listing, path, item) for item in stated}
    return places


def read_yolo(listing: Listing) -> Contents | None:
    if not (files := find_label_files(listing, _LINE)):
        return None
    warnings: list[str] = []
    settings_file, settings = _read_settings(listing, warnings)
    names = _classes_in(settings_file, settings) if settings_file else _listed_classes(listing)
    if not names:
        count = 1 + max(n for path in files for n in parse_lines(path, lambda fields: int(number(fields[0]))))
        limits.check_limit(count, limits.CLASSES, f"Classes in {listing.root}", "Check the first column.")
        names = [str(index) for index in range(count)]
        warnings.append(f"{listing.root} has no data.yaml or classes.txt, so its classes are numbers.")
    label_of = {name: label for label, name in enumerate(dict.fromkeys(names))}
    if len(label_of) < len(names):
        repeated = next(name for index, name in enumerate(names) if label_of[name] != index)
        warnings.append(f"{listing.root} gives several classes the name {repeated!r}; they become one.")
    parse = partial(_annotation, labels=[label_of[name] for name in names], keypoints="kpt_shape" in settings)

    def read(path: Path) -> Labels:
        return Labels(parse_lines(path, parse), fractions=True)

    found = [Entry(path.stem, listing.image_of(path), path, partial(read, path)) for path in files]
    entries = one_for_each_image(listing, [entry for entry in found if entry.image], warnings)
    if orphans := [entry.source for entry in found if not entry.image]:
        warnings.append(f"{len(orphans)} label files have no image and are left out, such as {orphans[0]}.")
    # An image with no label file is background, if others in its folder have one.
    labelled = {entry.image for entry in entries if entry.image}
    folders = {image.parent for image in labelled}
    background = [image for image in listing.images if image.parent in folders and image not in labelled]
    background = [image for image in background if not is_drawing(image)]
    entries += [Entry(image.stem, image, image, lambda: Labels([])) for image in background]
    if background:
        warnings.append(
            f"{len(background)} images have no label file and count as background, such as {background[0]}."
        )
    entries.sort(key=lambda entry: str(entry.image))
    groups = _stated_groups(listing, settings_file, settings, entries, warnings) if settings_file else None
    return Contents("YOLO", list(label_of), groups or group_images(listing, entries), warnings)


def _stated_groups(
    listing: Listing, path: Path, settings: dict[str, Any], entries: list[Entry], warnings: list[str]
) -> dict[str, Group] | None:
    """The splits as the YAML file states them, or None if its paths fit nothing here."""
    by_image = {entry.image: entry for entry in entries}
    groups = {}
    for split, places in _stated_places(listing, path, settings).items():
        group = Group(f"`{split}` in {path.name}")
        for stated, place in places.items():
            if place is None and split != "test":  # exports state a test folder whether or not there is one
                warnings.append(
                    f"{path} names {stated}, which is not here, so the folders' names decide the splits."
                )
                return None
            if place is not None and place.is_file():
                group.entries += read_lists(listing, [place], by_image)
            elif place is not None:
                group.entries += [e for e in entries if e.image and e.image.is_relative_to(place)]
        if group.entries:
            groups[split] = group
        elif split != "test":
            raise InputError(f"No image of `{split}` in {path} has a label file. Add them under labels/.")
    return with_the_rest(listing, groups, entries) if groups else None
