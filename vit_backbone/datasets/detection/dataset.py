"""A folder in any of the formats, as checked splits."""

from collections import Counter
from functools import lru_cache
from pathlib import Path

from ...errors import InputError
from ...files import PathLike
from ..images import is_drawing
from .coco import read_coco
from .kitti import read_kitti
from .listing import Listing
from .records import Split
from .splits import Contents, Entry, choose_splits
from .voc import has_standard_layout, read_voc
from .yolo import read_yolo

SPLITS = ("train", "val", "test")
_LARGEST_SHARE = 2  # that a right or bottom edge can reach, if a box is given as shares of the image


class NoLabelsFound(InputError):
    """The folder is not a 2D detection dataset."""


def _read_contents(listing: Listing) -> Contents:
    readers = (read_voc, read_coco) if has_standard_layout(listing) else (read_coco, read_voc)
    for reader in (*readers, read_kitti, read_yolo):
        if contents := reader(listing):
            return contents
    raise NoLabelsFound(
        f"{listing.root} holds {len(listing.images)} images, and no labels for them as COCO JSON, VOC XML, "
        "YOLO or KITTI text. Export the labels in one of these formats, together with the images."
    )


class Dataset:
    """Label files are parsed at once. A split's images are opened when that split is first asked for."""

    def __init__(self, listing: Listing) -> None:
        contents = _read_contents(listing)
        self.root, self.format, self.classes = listing.root, contents.format, contents.classes
        self.groups = choose_splits(self.root, contents.groups)
        self._splits: dict[str, Split] = {}
        used, labelled = (
            dict.fromkeys(entry.image or entry.source for group in groups.values() for entry in group.entries)
            for groups in (self.groups, contents.groups)
        )
        self.left_out = {  # the images that no split uses, by reason
            "being in no split": [path for path in labelled if path not in used],
            "having no labels": [p for p in listing.images if p not in labelled and not is_drawing(p)],
        }
        self.warnings = contents.warnings
        self.reported: set[str] = set()  # the warnings that a run has logged, so that it logs each once

    def split(self, name: str) -> Split:
        """Without a test split, "test" is the validation split."""
        if name not in SPLITS:
            raise InputError(f"split must be one of {', '.join(SPLITS)}, not {name!r}.")
        name = name if name in self.groups else "val"
        if name not in self._splits:
            self._splits[name] = self._read(name)
        return self._splits[name]

    def _read(self, name: str) -> Split:
        group = self.groups[name]
        split = Split(self.classes, f"{self.root} {name} ({group.origin})", category_ids=group.category_ids)
        seen: dict[Path, Entry] = {}
        for entry in group.entries:
            if entry.image is None:
                missing = Counter(other.image for other in group.entries)[None]
                raise InputError(
                    f"{entry.source} is for the image {entry.name!r}, which is not in {self.root}, or only "
                    "in another split's folder. Add it, or take it out of the labels. "
                    f"{missing} of the {len(group.entries)} {name} images are missing."
                )
            first = seen.setdefault(entry.image, entry)
            if (first.source, first.name) != (entry.source, entry.name):
                raise InputError(
                    f"{entry.image} is labelled twice for {name}: as {first.name!r} in {first.source}, and "
                    f"as {entry.name!r} in {entry.source}. Keep one."
                )
            split.add(entry.image, entry.read(), entry.source)
        if not split.records:
            raise InputError(f"The {name} split of {self.root} has no images ({group.origin}).")
        _check_units(split)
        for reason, paths in self.left_out.items():
            if paths and name == "train":
                split.counts[f"images of the folder left out for {reason}"] = len(paths)
        return split


def _check_units(split: Split) -> None:
    boxes = [
        (record, item.box) for record in split.records for item in (*record.annotations, *record.degenerate)
    ]
    in_corner = [(record, box) for record, box in boxes if max(box) <= _LARGEST_SHARE and box[:2] != box[2:]]
    if len(in_corner) > len(boxes) / 2:
        raise InputError(
            f"In {split.origin}, {len(in_corner)} of {len(boxes)} boxes lie within {_LARGEST_SHARE} pixels "
            f"of their image's corner, as in {in_corner[0][0].path.name}. They look normalised to 0..1; "
            "multiply them by the image's width and height."
        )


_cached_dataset = lru_cache(maxsize=1)(Dataset)


def open_dataset(root: PathLike) -> Dataset:
    """The latest folder is remembered until one of its files changes, so a run parses each file once."""
    folder = Path(root).expanduser()
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give the folder that holds both the labels and the images.")
    if not folder.is_dir():
        raise InputError(f"The dataset folder {folder} does not exist. Give yours with --data FOLDER.")
    return _cached_dataset(Listing(folder))


def forget_dataset() -> None:
    """Free the memory that the remembered folder takes."""
    _cached_dataset.cache_clear()
