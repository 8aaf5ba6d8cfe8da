"""Which labelled images belong to which split, whatever the format."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath

from ... import limits
from ...errors import InputError
from ...files import read_text
from ..split_names import split_called, split_in_name, split_in_path
from .listing import Listing
from .records import Labels, hold_out

UNSPLIT = "unsplit"


@dataclass(frozen=True, slots=True)
class Entry:
    """A labelled image. Its faults are raised by `read`, so that they stop only a split that uses it."""

    name: str
    image: Path | None  # None if it was not found
    source: Path  # the label file
    read: Callable[[], Labels]


@dataclass
class Group:
    """The images that a folder marks as "train", "val", "test" or "trainval", or leaves `UNSPLIT`."""

    origin: str
    entries: list[Entry] = field(default_factory=list)
    category_ids: dict[str, int] | None = None


@dataclass
class Contents:
    """What the reader of one format finds in a folder."""

    format: str
    classes: list[str]
    groups: dict[str, Group]
    warnings: list[str] = field(default_factory=list)


def one_for_each_image(listing: Listing, entries: list[Entry], warnings: list[str]) -> list[Entry]:
    """Of several label files for one image, the one whose path mirrors the image's; VOC's own goes first."""
    by_image = defaultdict(list)
    for entry in entries:
        by_image[entry.image].append(entry.source)
    unread: dict[Path, Path] = {}
    for image, sources in by_image.items():
        if image is None or len(sources) == 1:
            continue
        fitting = [source for source in sources if listing.mirrors(source, image)]
        fitting = [source for source in fitting if "Annotations" in listing.parts(source)] or fitting
        if len(fitting) != 1:
            raise InputError(f"{image} is labelled twice: in {sources[0]}, and in {sources[1]}. Keep one.")
        unread |= {source: fitting[0] for source in sources if source != fitting[0]}
    if unread:
        copy, used = next(iter(unread.items()))
        warnings.append(
            f"{len(unread)} label files are not read, as their images have another: {used} is read, and "
            f"{copy} is not. Keep one file for each image."
        )
    return [entry for entry in entries if entry.source not in unread]


def group_by_folder(listing: Listing, entries: Iterable[Entry]) -> dict[str, Group]:
    groups: dict[str, Group] = {}
    for entry in entries:
        folders = listing.parts(entry.source)[:-1], listing.parts(entry.image or entry.source)[:-1]
        split = split_in_path(folders[0]) or split_in_path(folders[1]) or UNSPLIT
        groups.setdefault(split, Group("all images" if split == UNSPLIT else f"the {split} folder"))
        groups[split].entries.append(entry)
    return groups


def find_lists(listing: Listing) -> dict[str, list[Path]]:
    """Text files such as `ImageSets/Main/train.txt`, by split."""
    paths = [
        p for p in listing.ending(".txt") if split_in_name(p.stem) and not listing.has_image_called(p.stem)
    ]
    paths = [
        path for path in paths if path.parent.name.lower() == "main"
    ] or paths  # VOC has other tasks' too
    plain = {split_called(path.stem) for path in paths}
    lists = defaultdict(list)
    for path in paths:
        # `my_val.txt` counts only if there is no `val.txt`, and it starts with the name of an image.
        split = split_called(path.stem) or split_in_name(path.stem)
        if split and (split_called(path.stem) or (split not in plain and _lists_images(listing, path))):
            lists[split].append(path)
    return lists


def _lists_images(listing: Listing, path: Path) -> bool:
    try:
        first = read_text(path, limits.LABEL_BYTES).strip().partition("\n")[0].strip()
    except InputError:
        return False
    return any(listing.has_image_called(PureWindowsPath(name).name) for name in (first, *first.split()[:1]))


def read_lists(listing: Listing, paths: list[Path], by_image: dict[Path | None, Entry]) -> list[Entry]:
    """The entries that lists name. An image with no labels is left out, and counted later."""
    found = set()
    entries = []
    for path in paths:
        for line in filter(None, map(str.strip, read_text(path).splitlines())):
            # A second column holds VOC's flags, or the label file.
            names = (line, line.split()[0])
            image = next(filter(None, (listing.image_named(name, path, by_image) for name in names)), None)
            if image is None:
                entries.append(Entry(line, None, path, lambda: Labels([])))
            elif image in by_image and image not in found:
                entries.append(replace(by_image[image], name=line))
                found.add(image)
    return entries


def group_images(listing: Listing, entries: list[Entry]) -> dict[str, Group]:
    """Split by the folder's lists of images, and where there are none, by the names of its subfolders."""
    by_image = {entry.image: entry for entry in entries}
    listed = {
        split: Group(", ".join(path.name for path in paths), read_lists(listing, paths, by_image))
        for split, paths in find_lists(listing).items()
    }
    return with_the_rest(listing, {split: group for split, group in listed.items() if group.entries}, entries)


def with_the_rest(listing: Listing, stated: dict[str, Group], entries: list[Entry]) -> dict[str, Group]:
    """Add the entries that no stated group holds, grouped by the names of their folders."""
    rest = _without(entries, [entry for group in stated.values() for entry in group.entries])
    groups = group_by_folder(listing, rest)
    for split in sorted(set(groups) & set(stated)):
        groups.setdefault(UNSPLIT, Group("all images")).entries += groups.pop(split).entries
    return groups | stated


def _without(entries: list[Entry], others: list[Entry]) -> list[Entry]:
    taken = {entry.image for entry in others} - {None}
    return [entry for entry in entries if entry.image not in taken]


def choose_splits(root: Path, groups: dict[str, Group]) -> dict[str, Group]:
    """Train and val, and test if there is one. Without val, a fifth of the training images is held out."""
    if len(groups) == 1:
        groups = {UNSPLIT: next(iter(groups.values()))}
    chosen = {split: groups[split] for split in ("val", "test") if split in groups}
    if "train" in groups and "val" in groups:
        return {"train": groups["train"]} | chosen
    pool = next((groups[split] for split in ("trainval", "train", UNSPLIT) if split in groups), None)
    if pool is None:
        found = " and ".join(group.origin for group in groups.values())
        raise InputError(f"{root} has {found}, and nothing for training. Put 'train' in the name of one.")
    rest = _without(pool.entries, [entry for group in chosen.values() for entry in group.entries])
    rest = rest or pool.entries
    if "val" in chosen:
        return {"train": replace(pool, entries=rest, origin=f"{pool.origin}, less the other splits")} | chosen
    held = hold_out([entry.name for entry in rest], "val")
    origin = f"{pool.origin}; no validation split, so a fifth is held out"
    return {
        "train": replace(pool, origin=origin, entries=[e for e in rest if e.name not in held]),
        "val": replace(pool, origin=origin, entries=[e for e in rest if e.name in held]),
    } | chosen
