"""A folder in any of the formats, as checked splits."""

from functools import lru_cache
from pathlib import Path

from ...errors import InputError
from ...files import PathLike
from ..class_names import similar_names
from ..holdout import scored_images, shared_images
from ..images import is_drawing
from ..split_names import split_hinted
from .coco import check_corners, read_coco
from .kitti import read_kitti
from .listing import TABLE_SUFFIXES, Listing, dataset_files
from .records import EVERY_CLASS, Entry, Split
from .settings import find_settings, read_settings, stated_root
from .splits import Group, choose_splits
from .voc import read_voc
from .yolo import read_yolo

SPLITS = ("train", "val", "test", "all")
_READERS = {"VOC": read_voc, "COCO": read_coco, "KITTI": read_kitti, "YOLO": read_yolo}


class NoLabelsFound(InputError):
    """The folder is not a 2D detection dataset."""


def _read_entries(listing: Listing) -> tuple[str, list[Entry]]:
    wanted = [name for name in _READERS if listing.settings.says("format", name.lower())] or _READERS
    read = {name: [e for e in _READERS[name](listing) if e.image not in listing.excluded] for name in wanted}
    if not (found := [(name, entries) for name, entries in read.items() if entries]):
        raise NoLabelsFound(
            f"{listing.root} holds {len(listing.images)} images, and no labels for them as "
            f"{' or '.join(wanted)}. Export the labels in such a format, together with the images"
            + (f", or mend `path` in {listing.settings.file}." if "path" in listing.settings.keys else ".")
            + "".join(f" Tables such as {path} are not read." for path in listing.ending(*TABLE_SUFFIXES)[:1])
        )
    if len(found) > 1:
        files = {name: {e.source for e in own if e.source != e.image} for name, own in found}
        kinds = " and ".join(
            f"{name} ({len(own)}, such as {min(own, default='')})" for name, own in files.items()
        )
        advice = listing.settings.advice(*(f"format: {name.lower()}" for name, _ in found))
        raise InputError(f"{listing.root} has label files of {kinds}. To choose, {advice}.")
    name, entries = found[0]
    bare = [entry.image for entry in entries if entry.image == entry.source]
    if len(bare) > len(entries) / 2 and not listing.settings.texts("unlabelled"):
        advice = listing.settings.advice("unlabelled: background", "unlabelled: skip")
        raise InputError(
            f"{len(bare)} of {len(entries)} images have no label file, such as {bare[0]}. They may show no "
            f"objects, or await their labels. To say which, {advice}."
        )
    return name, entries


class Dataset:
    """Label files are parsed at once. A split's images are opened when that split is first asked for."""

    def __init__(self, listing: Listing) -> None:
        self.root, self.settings, self._listing = listing.root, listing.settings, listing
        self.format, entries = _read_entries(listing)
        self.groups = choose_splits(listing, entries, self.format)
        self.classes = self._classes(entries)
        used = {path for group in self.groups.values() for e in group.entries for path in (e.path, e.source)}
        labelled = {e.path for e in entries}
        unused = {e.source if e.path in used else e.path for e in entries}
        self.left_out = listing.left_out | {  # the files that no split uses, by reason
            "being in no split": sorted(unused - used),
            "having no labels": [p for p in listing.images if p not in labelled and not is_drawing(p)],
            "being tables": [p for p in listing.ending(*TABLE_SUFFIXES) if split_hinted(p.stem)],
        }
        images = {name: [e.image for e in group.entries if e.image] for name, group in self.groups.items()}
        self.shared = shared_images(images)
        if (scored := scored_images(self.shared)) and not self.settings.says("allow", "overlap"):
            self._keep_out_of_training(scored)
        self.reported: set[str] = set()  # the warnings that a run has logged, so that it logs each once
        self._splits: dict[str, Split] = {}

    def _classes(self, entries: list[Entry]) -> list[str]:
        """As the first split's files declare them, or else the names that occur, sorted."""
        first = next((group.entries for group in self.groups.values() if group.entries), [])
        declared = {id(entry.classes): entry.classes for entry in first if entry.classes}
        sources = {item.name: e.source for e in entries for item in e.objects if item.name is not None}
        names, rename = [n for own in declared.values() for n in own] or list(sources), self.settings.rename
        if unknown := rename.keys() - {*names, *sources}:
            raise InputError(f"In {self.settings.file}, `rename` has {min(unknown)!r}, which is no class.")
        classes = list(dict.fromkeys(rename.get(name, name) for name in names))
        boxed = {rename.get(name, name) for name in sources}  # Roboflow adds an empty class for its project
        pair = similar_names(filter(boxed.__contains__, classes))
        if pair and not self.settings.says("allow", "similar-names"):
            advice = self.settings.advice(f"rename: {{{pair[1]!r}: {pair[0]!r}}}", "allow: [similar-names]")
            raise InputError(
                f"The classes {pair[0]!r} and {pair[1]!r}, as in {sources.get(pair[1], self.root)}, may be "
                f"one. To merge them or to keep both, {advice}."
            )
        return classes if declared else sorted(classes)

    def _keep_out_of_training(self, scored: list[Path]) -> None:
        self.left_out["being scored too"], images, entries = scored, set(scored), self.groups["train"].entries
        entries[:] = [entry for entry in entries if entry.image not in images]
        if not entries:
            raise InputError(
                f"Every training image of {self.root}, such as {scored[0]}, is scored too, or its copy is. "
                f"Give the splits other images, or {self.settings.advice('allow: [overlap]')}."
            )

    def split(self, name: str) -> Split:
        """Without a test split, "test" is the validation split. "all" is every split together."""
        if name not in SPLITS:
            raise InputError(f"split must be one of {', '.join(SPLITS)}, not {name!r}.")
        name = "val" if name == "test" and "test" not in self.groups else name
        if name not in (*self.groups, "all"):
            raise InputError(
                f"{self.root} has only a {' and a '.join(self.groups)} split, which is for scoring. To train "
                f"on it, {self.settings.advice('train: .')}."
            )
        if name not in self._splits:
            whole = Group("every split", [entry for group in self.groups.values() for entry in group.entries])
            self._splits[name] = self._read(name, self.groups.get(name, whole))
        return self._splits[name]

    def _read(self, name: str, group: Group) -> Split:
        origin, entries, held_out = group
        if not entries:
            raise InputError(f"The {name} split of {self.root} has no images ({origin}).")
        if missing := [entry for entry in entries if entry.image is None]:
            raise InputError(
                f"{missing[0].source} is for the image {missing[0].name!r}, which is not in its place in "
                f"{self.root}. Add it, or take it out of the labels. {len(missing)} of the {len(entries)} "
                f"{name} images are missing."
            )
        split, rename = Split(self.classes, f"{self.root} {name} ({origin})", held_out), self.settings.rename
        labels: dict[str | None, int] = {key: label for label, key in enumerate(self.classes)}
        labels |= {old: labels[new] for old, new in rename.items() if new in labels} | {None: EVERY_CLASS}
        seen: dict[Path, Entry] = {}
        for entry in entries:
            if entry.fault:
                raise InputError(entry.fault)
            if unknown := [item.name for item in entry.objects if item.name not in labels]:
                advice = self.settings.advice(f"rename: {{{unknown[0]!r}: CLASS}}")
                raise InputError(
                    f"{entry.source} has the class {unknown[0]!r}, which is not among the training file's "
                    f"({', '.join(self.classes):.200}). Add it to that file's categories, or {advice}."
                )
            if (first := seen.get(entry.path)) is None:
                seen[entry.path] = entry
                split.add(entry, labels, self.settings)
            elif {item[:3] for item in first.objects} != {item[:3] for item in entry.objects}:
                spare = entry.path if first.source == entry.source else entry.source
                raise InputError(
                    f"{entry.image} is labelled twice, in {first.source} and in {entry.source}. Keep one, or "
                    f"{self._listing.advise_excluding(spare)}."
                )
        if self.format == "COCO":  # the ids of several files may disagree
            ids = (entries[0].classes if len({entry.source for entry in entries}) == 1 else None) or {}
            split.category_ids = {rename.get(key, key): id for key, id in ids.items() if id is not None}
            check_corners(split, self.settings)
        return split


_cached_dataset = lru_cache(maxsize=1)(Dataset)


def open_dataset(root: PathLike) -> Dataset:
    """A folder or its data.yaml. The latest is remembered until a file changes, so a run parses each once."""
    given = Path(root).expanduser()
    if given.is_dir():
        settings, folder = find_settings(given, files := dataset_files(given))
    elif not given.is_file():
        raise InputError(f"The dataset folder {given} does not exist. Give yours with --data FOLDER.")
    elif given.suffix.lower() in (".yaml", ".yml") and (stated := read_settings(given)):
        settings, folder = stated, stated_root(stated, given.parent)
    else:
        raise InputError(f"{given} is a file, and no data.yaml. Give the folder with the labels and images.")
    return _cached_dataset(Listing(folder, files if folder == given else dataset_files(folder), settings))


def forget_dataset() -> None:
    """Free the memory that the remembered folder takes."""
    _cached_dataset.cache_clear()
