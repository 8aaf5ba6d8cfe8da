"""The files in a dataset's folder, and the image that a label file means."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote

from ...errors import InputError
from ...files import walk_files
from ..images import SUFFIXES
from ..split_names import split_in_path, words

_LABEL_SUFFIXES = (".json", ".xml", ".txt", ".yaml", ".yml", ".names", ".labels")
_RUN_FOLDERS = ("work_dirs", "vis_data")  # what training writes, if it is started inside the dataset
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
    return *filter(
        None, map(_folder_key, parts[:-1])
    ), stem if dot + suffix in SUFFIXES else stem + dot + suffix


class Listing:
    """Two listings are equal while no image or label file has changed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = list(walk_files(root, SUFFIXES + _LABEL_SUFFIXES, lambda p: p.name in _RUN_FOLDERS))
        self.images = self.ending(*SUFFIXES)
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

    def image_named(self, name: str, source: Path) -> Path | None:
        """The image that the file `source` calls `name`, which may be a path on another computer."""
        for text in dict.fromkeys((name, unquote(name).rpartition("?d=")[2])):  # Label Studio writes URLs
            parts = [part for part in text.replace("\\", "/").split("/") if part not in ("", ".", "..")]
            if not parts:
                continue
            key = _key(parts)
            whole = ("/", *_key([*self.parts(source)[:-1], *parts]))
            candidates = self._by_ending.get(whole) if not split_in_path([source.stem]) else None
            for start in range(len(key)):
                candidates = candidates or self._by_ending.get(key[start:])
            if candidates:
                return self._closest(candidates, parts[-1], source, self.parts(source))
        return None

    def image_of(self, label_file: Path, stated_name: str = "") -> Path | None:
        """The image that has the label file's own name. `stated_name` chooses between file types."""
        folders = self.parts(label_file)[:-1]
        key = ("/", *_key([*folders, label_file.stem]))
        for start in range(len(key)):
            if candidates := self._by_ending.get(key[start:]):
                return self._closest(candidates, stated_name, label_file, folders)
        return None

    def _closest(self, candidates: list[Path], name: str, source: Path, near: Sequence[str]) -> Path:
        if len(candidates) == 1:
            return candidates[0]
        split = split_in_path(near)

        def closeness(path: Path) -> tuple:
            folders = self.parts(path)[:-1]
            shared = next((i for i, (a, b) in enumerate(zip((*folders, ""), (*near, "/"))) if a != b), 0)
            in_image_folder = any(_IMAGE_WORDS & set(words(folder)) for folder in folders)
            same_name = _plain(path.name) == _plain(name), path.name == name, path.stem == source.stem
            return split_in_path(folders) == split, shared, in_image_folder, *same_name, -len(folders)

        best, second = sorted(candidates, key=closeness, reverse=True)[:2]
        if closeness(best) == closeness(second):
            raise InputError(f"{source} could mean the image {best} or {second}. Rename or remove one.")
        return best
