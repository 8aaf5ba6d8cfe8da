"""Which labelled images belong to which split, whatever the format."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError
from ...files import read_text
from ..holdout import assigns_splits, held_out
from ..split_names import split_called, split_hinted, splits_among
from .label_files import first_line
from .listing import TABLE_SUFFIXES, Listing, folder_key
from .records import Entry
from .settings import endings, path_parts

_UNSPLIT = "unsplit"
# Roboflow states these whether or not an export has them. Any tool may state a test folder that is not there.
_ALWAYS_STATED = ("../train/images", "../valid/images")


class Group(NamedTuple):
    origin: str
    entries: list[Entry]
    held_out: bool = False


def _without(entries: list[Entry], groups: Iterable[Group]) -> list[Entry]:
    taken = {entry.path for group in groups for entry in group.entries}
    return [entry for entry in entries if entry.path not in taken]


def _undecided(listing: Listing, cause: str) -> InputError:
    return InputError(
        f"{cause} State each split's folders or files under `train:`, `val:` and `test:` in "
        f"{listing.settings.file}. With `train: .` alone, all is used and a fifth is held out."
    )


def _listed_name(listing: Listing, line: str) -> str:
    """A second column holds VOC's flags, or the label file."""
    return line if listing.has_image_called(line) else "".join(line.split()[:1])


def _lists_images(listing: Listing, path: Path) -> bool:
    """Not detections, as in Darknet's `comp4_det_test_cat.txt`: a score and four edges follow."""
    name = _listed_name(listing, line := first_line(path))
    return listing.has_image_called(name) and len(line.removeprefix(name).split()) != 5


def _find_lists(listing: Listing, stated: Collection[str]) -> dict[str, list[Path]]:
    """Such as `ImageSets/Main/val.txt`. Where there is none, `my_val.txt` counts if it lists images."""
    paths = [p for p in listing.ending(".txt") if split_hinted(p.stem) and not listing.mirrors_an_image(p)]
    plain, hinted = defaultdict(list), defaultdict(list)
    for path in [p for p in paths if p.parent.name.lower() == "main"] or paths:  # VOC has other tasks' too
        of_trains = path.stem == "train_val" and path.with_stem("train_train") in paths  # a class of VOC's
        if (split := split_called(path.stem)) and not of_trains:
            plain[split].append(path)
        elif _lists_images(listing, path):
            hinted[str(split_hinted(path.stem))].append(path)
    if len(hinted) == 1 and not (plain or stated):
        raise _undecided(listing, f"{hinted.popitem()[1][0]} may or may not list a split.")
    return hinted | plain


def _read_lists(listing: Listing, paths: list[Path], by_image: dict[Path, list[Entry]]) -> list[Entry]:
    """The entries that one split's lists name. An image with no labels is left out, and counted later."""
    entries, first_list, contents = [], dict[Path, Path](), dict[Path, int]()
    for path in paths:
        lines = [line for line in map(str.strip, read_text(path).splitlines()) if line[:2] not in ("", "# ")]
        images = listing.images_named([(_listed_name(listing, line), path) for line in lines], by_image)
        contents[path] = hash(frozenset(images))
        for line, image in zip(lines, images):
            if image is None:
                entries.append(Entry(line, None, path))
            elif image not in first_list:
                first_list[image] = path
                entries += [replace(entry, name=line) for entry in by_image.get(image, ())]
            elif contents[first_list[image]] != contents[path]:
                raise _undecided(listing, f"{first_list[image]} and {path} are two versions of one split.")
    return entries


def _locate(listing: Listing, split: str, stated: str) -> list[Path]:
    """The longest ending of a path that exists here. The start is often its author's home folder."""
    named = set(map(split_called, path_parts(stated)[-2:])) - {None}
    for ending in endings(stated) or ["."]:
        whole = named <= set(map(split_called, path_parts(ending)))  # `images` is not `valid/images`
        if whole and os.path.exists(listing.root / ending):
            return [listing.root / ending]
    near = [*listing.root.glob("*/"), *listing.root.glob("*/*/")] if split in named else []
    return [path for path in near if folder_key(listing.parts(path)) == (split,)]


def _declared(listing: Listing, entries: list[Entry], with_lists: bool) -> dict[str, Group]:
    """The splits that data.yaml states, and those that have a list."""
    by_image, under = defaultdict(list), defaultdict(list)
    stated, file = listing.settings.places, listing.settings.file
    for entry in entries:
        by_image[entry.path].append(entry)
        paths = map(listing.parts, (entry.source, entry.path) if stated else ())
        for place in {parts[:end] for parts in paths for end in range(len(parts) + 1)}:
            under[place].append(entry)
    groups = {split: Group(f"`{split}` in {file.name}", []) for split in stated}
    for split, text in [(key, text) for key, texts in stated.items() for text in texts]:
        places = _locate(listing, split, text)
        found = [entry for place in places for entry in under[listing.parts(place)]]
        found = found or _read_lists(listing, [p for p in places if p.suffix.lower() == ".txt"], by_image)
        has_images = (image.is_relative_to(place) for place in places for image in listing.images)
        if not found and split != "test" and (text not in _ALWAYS_STATED or any(has_images)):
            raise InputError(
                f"In {file}, `{split}` names {text}, which is no folder, COCO file or .txt list with "
                f"labelled images in {listing.root}. Mend it or `path`, or remove the key."
            )
        groups[split].entries.extend(found)
    for split, lists in _find_lists(listing, stated).items() if with_lists else ():
        if split not in groups:
            groups[split] = Group(", ".join(p.name for p in lists), _read_lists(listing, lists, by_image))
    return {split: group for split, group in groups.items() if group.entries}


def _named(listing: Listing, entries: list[Entry], coco: bool) -> tuple[dict[str, Group], list[str]]:
    """The splits by the names of COCO's files, or else of folders, and what those names leave open."""
    files = [entry.source.stem if coco else "" for entry in entries]
    paths = [{*listing.parts(entry.source)[:-1], *listing.parts(entry.path)[:-1]} for entry in entries]
    splits = splits_among(set(files).union(*paths))
    around_all = {name for name in splits if all(name in folders for folders in paths)}
    around_all = around_all if splits.keys() - around_all else set()  # as in training_data/val/
    root = None if splits else split_called(os.path.basename(os.path.abspath(listing.root)))
    only_scored = {"val", "test"} & set(splits.values()) and "train" not in map(split_called, splits)
    found, open_points = defaultdict(list), []
    for entry, file, folders in zip(entries, files, paths):
        by_folder = {splits[name] for name in folders - around_all if name in splits} - {"trainval"}
        own = {splits[file]} if splits.get(file, "trainval") != "trainval" else by_folder
        hints = {split_hinted(name): name for name in sorted({file, *folders}) if name not in splits}
        if len(own) > 1:
            open_points.append(f"{entry.source} may be in the split {' or '.join(sorted(own))}.")
        elif not own and (name := hints.get("val") or hints.get("test")):
            open_points.append(f"{name}, as in {entry.source}, may or may not be the name of a split.")
        otherwise = "train" if only_scored and "train" in hints else _UNSPLIT  # my_train/ beside val/
        found[min(own, default=splits.get(file) or root or otherwise)].append(entry)
    groups = {}
    for split, members in found.items():
        sources = ", ".join(map(listing.name, dict.fromkeys(entry.source for entry in members if coco)))
        origin = "all images" if split == _UNSPLIT else f"the {split} folder"
        groups[split] = Group(f"{sources:.200}" or origin, members)
    named = [group for split, group in groups.items() if split != _UNSPLIT]
    if named and (rest := _without(found[_UNSPLIT], named)):
        open_points.append(
            f"{named[0].entries[0].source} is in a split by its path, but {len(rest)} labelled images are in "
            f"none, such as {rest[0].path} in {rest[0].source}."
        )
    return groups, open_points


def _hold_out(listing: Listing, pool: Group, found: Collection[str]) -> dict[str, Group]:
    """A split of our own must not take the place of one that the folder has, but that was not `found`."""
    tables = [p for p in listing.ending(".json", ".txt", *TABLE_SUFFIXES) if not listing.mirrors_an_image(p)]
    stems = {p: "val" if assigns_splits(p) else p.stem for p in tables if p.stat().st_size}
    splits = splits_among(stems.values())
    signs = {path: splits.get(stem) for path, stem in stems.items()}
    for folder in {image.parent for image in listing.images} - {entry.path.parent for entry in pool.entries}:
        signs[folder] = "val" if "val" in map(split_called, listing.parts(folder)) else None
    unread = [path for path, split in signs.items() if split not in (None, "trainval", *found)]
    if unread and not listing.settings.places:
        raise InputError(
            f"{min(unread)} seems to hold a split, but gives no labelled images. Add its labels, list the "
            f"images in train.txt and val.txt, one on a line, or {listing.advise_excluding(min(unread))}."
        )
    names = [entry.name for entry in pool.entries]
    if len(set(names)) < len(names) <= 2 * sum(map(held_out(names).__contains__, names)):
        names = [listing.name(entry.path) for entry in pool.entries]  # as where each folder has a `photo.jpg`
    held, origin = held_out(names), f"{pool.origin}; no validation split, so a fifth is held out"
    return {
        "train": Group(origin, [e for e, name in zip(pool.entries, names) if name not in held]),
        "val": Group(origin, [e for e, name in zip(pool.entries, names) if name in held], held_out=True),
    }


def choose_splits(listing: Listing, entries: list[Entry], format: str) -> dict[str, Group]:
    """Train and val, and test if there is one. A folder with nothing to train on has only the others."""
    named, open_points = _named(listing, entries, format == "COCO")
    declared = _declared(listing, entries, with_lists=format != "COCO" or not {"train", "val"} <= set(named))
    if declared:
        open_points = _named(listing, _without(entries, declared.values()), format == "COCO")[1]
    if open_points and not declared.keys() & {"train", "trainval"}:
        raise _undecided(listing, open_points[0])
    if format == "KITTI" and (test := declared.pop("test", None)):  # the usual test.txt numbers `testing/`
        declared |= {"test": test} if _without(test.entries, declared.values()) == test.entries else {}
    groups = {s: group for s, group in named.items() if _without(group.entries, declared.values())} | declared
    if _UNSPLIT in groups and (empty := [key for key in listing.settings.places if key not in groups]):
        raise _undecided(listing, f"`{empty[0]}` names no labelled images, and {listing.root} has others.")
    scored = {split: groups[split] for split in ("val", "test") if split in groups}
    pools = [
        own[split] for own in (declared, groups) for split in ("trainval", "train", _UNSPLIT) if split in own
    ]
    if not pools or {"train", "val"} <= groups.keys():
        return {split: groups[split] for split in ("train", *scored) if split in groups}
    origin, rest = pools[0].origin, _without(pools[0].entries, scored.values())
    if "val" in scored:
        return {"train": Group(f"{origin}, less the other splits", rest)} | scored
    return _hold_out(listing, Group(origin, rest), groups) | scored
