"""The files in a dataset's folder, and the image that a label file means."""

import unicodedata
from collections import defaultdict
from collections.abc import Container, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote

from ...errors import InputError
from ...files import walk_files
from ..images import BOXES_SUFFIX, READ_SUFFIXES
from ..split_names import split_in_path, words

_LABEL_SUFFIXES = (".json", ".xml", ".txt", ".yaml", ".yml", ".names", ".labels")
_RUN_FOLDERS = ("work_dirs", "vis_data")  # what training writes, if it is started inside the dataset
_YOLO_RUNS = ("detect", "segment", "pose", "obb")  # in runs/, where Ultralytics writes predictions as labels
_IMAGE_WORDS = {"jpeg", "jpegimages", "image", "images", "img", "imgs", "data"}
_LABEL_WORDS = {"annotation", "annotations", "annots", "ann", "anns", "label", "labels", "xml", "xmls", "txt"}


def _plain(name: str) -> str:
    """Names as Windows and macOS compare them."""
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(4096)
def _folder_key(name: str) -> str:
    return " ".join(word for word in words(_plain(name)) if word not in _IMAGE_WORDS | _LABEL_WORDS)


def _key(parts: Sequence[str]) -> tuple[str, ...]:
    """What an image's path shares with its labels' path: `images/day/1.jpg` and `labels/day/1` agree."""
    stem, dot, suffix = _plain(parts[-1]).rpartition(".")
    name = stem if dot + suffix in READ_SUFFIXES else stem + dot + suffix
    return *filter(None, map(_folder_key, parts[:-1])), name


def _is_run_folder(folder: Path) -> bool:
    return folder.name in _RUN_FOLDERS or (folder.parent.name == "runs" and folder.name in _YOLO_RUNS)


class Listing:
    """Two listings are equal while no image or label file has changed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        found = walk_files(root, READ_SUFFIXES + _LABEL_SUFFIXES, _is_run_folder)
        self.files = [path for path in found if not path.name.endswith(BOXES_SUFFIX)]
        self.images = self.ending(*READ_SUFFIXES)
        states = ((path, path.stat()) for path in self.files if path.exists())
        self._state = hash(
            (root.absolute(), *((p, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p, s in states))
        )

    def __hash__(self) -> int:
        return self._state

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Listing) and self._state == other._state

    def ending(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def parts(self, path: Path) -> tuple[str, ...]:
        return path.parts[len(self.root.parts) :]

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[Path]]:
        """Images by each ending of their key. A whole key is also there after "/"."""
        found = defaultdict(list)
        for path in self.images:
            key = ("/", *_key(self.parts(path)))
            for start in range(len(key)):
                found[key[start:]].append(path)
        return found

    def has_image_called(self, stem: str) -> bool:
        return _key([stem]) in self._by_ending

    @cached_property
    def _splits_with_a_folder(self) -> set[str | None]:
        return {split_in_path(folders) for folders in {self.parts(path)[:-1] for path in self.images}}

    def image_named(self, name: str, source: Path, labelled: Container[Path | None] = ()) -> Path | None:
        """The image that the file `source` calls `name`, which may be a path on another computer.

        Of images that fit equally, a `labelled` one is taken.
        """
        near = self.parts(source)
        for text in dict.fromkeys((name, unquote(name).rpartition("?d=")[2])):  # Label Studio writes URLs
            parts = [part for part in text.replace("\\", "/").split("/") if part not in ("", ".", "..")]
            if not parts:
                continue
            key = _key(parts)
            beside = [] if split_in_path([source.stem]) else [("/", *_key([*near[:-1], *parts]))]
            for ending in (*beside, *(key[start:] for start in range(len(key)))):
                if found := self._candidates(ending, near, split_in_path(parts[-3:-1])):
                    return self._closest(found, parts[-1], source, near, labelled)
        return None

    def image_of(self, label_file: Path, stated_name: str = "") -> Path | None:
        """The image that has the label file's own name. `stated_name` chooses between file types."""
        folders = self.parts(label_file)[:-1]
        key = ("/", *_key([*folders, label_file.stem]))
        for start in range(len(key)):
            if found := self._candidates(key[start:], folders):
                return self._closest(found, stated_name, label_file, folders)
        return None

    def mirrors(self, label_file: Path, image: Path) -> bool:
        """Whether two paths differ only as `labels/day/1.txt` and `images/day/1.jpg` do."""
        return _key([*self.parts(label_file)[:-1], label_file.stem]) == _key(self.parts(image))

    def _candidates(
        self,
        ending: tuple[str, ...],
        near: Sequence[str],
        stated_split: str | None = None,
    ) -> list[Path]:
        """Where each split has a folder, a missing `val/1.jpg` must not be taken for `train/1.jpg`."""
        found = self._by_ending.get(ending, [])
        if not found or (split := split_in_path(near)) is None or split not in self._splits_with_a_folder:
            return found
        allowed = (split, stated_split, "trainval", None)
        return [path for path in found if split_in_path(self.parts(path)[:-1]) in allowed]

    def _closest(
        self,
        candidates: list[Path],
        name: str,
        source: Path,
        near: Sequence[str],
        labelled: Container[Path | None] = (),
    ) -> Path:
        if len(candidates) == 1:
            return candidates[0]
        split = split_in_path(near)

        def closeness(path: Path) -> tuple:
            folders = self.parts(path)[:-1]
            shared = next((i for i, (a, b) in enumerate(zip((*folders, ""), (*near, "/"))) if a != b), 0)
            in_image_folder = any(_IMAGE_WORDS & set(words(folder)) for folder in folders)
            same_name = _plain(path.name) == _plain(name), path.name == name, path.stem == source.stem
            in_split = split_in_path(folders) == split
            return in_split, path in labelled, shared, in_image_folder, *same_name, -len(folders)

        best, second = sorted(candidates, key=closeness, reverse=True)[:2]
        if closeness(best) == closeness(second):
            raise InputError(f"{source} could mean the image {best} or {second}. Rename or remove one.")
        return best
