"""The files in a dataset's folder, and the image that a label means."""

import fnmatch
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

import yaml

from ...errors import InputError
from ...files import walk_files
from ..images import BOXES_SUFFIX, READ_SUFFIXES, is_output
from ..split_names import CONTENT_WORDS, split_called, words
from .settings import Settings, path_parts

TABLE_SUFFIXES = (".csv", ".tsv", ".lst", ".xlsx")  # are not read, but may hold a split
_OTHER_SUFFIXES = (".json", ".xml", ".txt", ".yaml", ".yml", ".names", ".labels", *TABLE_SUFFIXES)
_IMAGE_SUFFIX = re.compile(f"({'|'.join(map(re.escape, READ_SUFFIXES))})+$")
Parts = Sequence[str]


def dataset_files(folder: Path) -> list[Path]:
    """Without what training and prediction write, if they are started inside the dataset."""
    found = walk_files(folder, READ_SUFFIXES + _OTHER_SUFFIXES, is_output)
    return [path for path in found if not path.name.endswith(BOXES_SUFFIX)]


def stem_key(name: str) -> str:
    """A name without an image's suffix, as Windows and macOS compare names."""
    return _IMAGE_SUFFIX.sub("", unicodedata.normalize("NFC", name).casefold())


@lru_cache(2**16)
def _folder_key(name: str) -> str:
    found = words(unicodedata.normalize("NFC", name))
    return " ".join(split_called(word) or word for word in found if word not in CONTENT_WORDS)


def folder_key(folders: Parts) -> tuple[str, ...]:
    """What the folder of an image shares with that of its labels: `images/day` and `labels/day` agree."""
    return tuple(filter(None, map(_folder_key, folders)))


def _place_names(folders: Parts) -> set[str]:
    return {split_called(name) or _folder_key(name) for name in folders} - {""}


class Listing:
    """Two listings are equal while no file has changed."""

    def __init__(self, root: Path, files: list[Path], settings: Settings) -> None:
        self.root, self.settings = root, settings
        self.excluded = self._excluded(files)
        self.files = [path for path in files if path not in self.excluded]
        self.images = self.ending(*READ_SUFFIXES)
        self.left_out = {"being excluded": sorted(self.excluded)}  # the files that no split uses, by reason
        states = ((path, path.stat()) for path in (settings.file, *files) if path.exists())
        self._state = hash(
            (root.absolute(), *((p, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p, s in states))
        )

    def __hash__(self) -> int:
        return self._state

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Listing) and self._state == other._state

    def _excluded(self, files: list[Path]) -> set[Path]:
        stated, found = self.settings.texts("exclude"), set[Path]()
        paths = {self.name(path): path for path in files} if stated else {}
        for pattern in ("/".join(path_parts(text)) for text in stated):
            globs = () if pattern in paths else (pattern, f"{pattern}/*")
            names = [name for glob in globs for name in fnmatch.filter(paths, glob)] if globs else [pattern]
            if not names:
                raise InputError(
                    f"In {self.settings.file}, `exclude` names {pattern}, which is not in {self.root}."
                )
            found.update(paths[name] for name in names)
        return found

    def ending(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def parts(self, path: Path) -> tuple[str, ...]:
        depth = len(self.root.parts)
        return path.parts[depth:] if path.parts[:depth] == self.root.parts else ()

    def name(self, path: Path) -> str:
        """As the keys of data.yaml spell it."""
        return "/".join(self.parts(path))

    def key(self, path: Path) -> tuple[str, ...]:
        """An image and its label file have the same one."""
        return *folder_key(self.parts(path)[:-1]), stem_key(path.stem)

    def advise_excluding(self, path: Path) -> str:
        names = yaml.safe_dump([self.name(path)], default_flow_style=True, allow_unicode=True, width=math.inf)
        return self.settings.advice(f"exclude: {names.strip()}")

    @cached_property
    def _by_key(self) -> dict[tuple[str, ...], list[Path]]:
        found = defaultdict(list)
        for path in self.images + [p for p in sorted(self.excluded) if p.suffix.lower() in READ_SUFFIXES]:
            found[self.key(path)].append(path)
        return found

    @cached_property
    def _by_place(self) -> dict[str, dict[str, list[Path]]]:
        """Images by the name of any folder above them, or "", and by stem."""
        found = defaultdict[str, dict[str, list[Path]]](lambda: defaultdict(list))
        for key, paths in self._by_key.items():
            for path in paths:
                for place in ("", *_place_names(self.parts(path)[:-1])):
                    found[place][key[-1]].append(path)
        return dict(found)

    def has_image_called(self, name: str) -> bool:
        """Whether the last part of a path is the name of some image."""
        return stem_key("".join(path_parts(name)[-1:])) in self._by_place.get("", ())

    def mirrors_an_image(self, label_file: Path) -> bool:
        return self.key(label_file) in self._by_key

    def images_of(self, label_files: dict[Path, str]) -> list[Path | None]:
        """The image whose path mirrors each file's, as `images/day/1.jpg` does `labels/day/1.txt`.

        A file comes with the name that it states for its image, if any. Only where no path mirrors another,
        as with `photos/` and `boxes/`, are the files' own paths taken as names.
        """
        found = []
        for path, stated in label_files.items():
            names = [path.stem, *path_parts(stated)[-1:]]
            keys = ((*self.key(path)[:-1], stem_key(name)) for name in names)
            fitting = next(filter(None, map(self._by_key.get, keys)), [])
            found.append(self._choose(fitting, path, names, path.parent.name))
        if any(found):
            return found
        return self.images_named([(self.name(path.with_suffix("")), path) for path in label_files])

    def images_named(
        self, named: list[tuple[str, Path]], labelled: Container[Path] = ()
    ) -> list[Path | None]:
        """The image that each file calls by each name, which may be a path on another computer.

        Once the folder of a name is found, its images are looked for nowhere else. Of images that fit
        equally, a `labelled` one is taken. A missing `1.jpg` is not taken to be the `1.png` in `masks/`.
        """
        paths = [(tuple(path_parts(name)) or ("",), source) for name, source in named]
        by_path = [self._at_path(parts, source) for parts, source in paths]
        found_folders = {(parts[:-1], source) for (parts, source), found in zip(paths, by_path) if found}
        places = _place_names([folder for parts, _ in paths for folder in parts[:-1]])
        images, loose, confirmed = [], [], set[Path]()
        for index, ((parts, source), found) in enumerate(zip(paths, by_path)):
            if by_stem := (parts[:-1], source) not in found_folders:
                found = self._by_stem(parts, source, places)
            folder = (source.parent / "/".join(parts)).parent.name
            images.append(image := self._choose(found, source, parts[-1:], folder, labelled))
            if image and parts[-1].lower() in (image.name.lower(), image.stem.lower()):
                confirmed.add(image.parent)
            elif image and by_stem:
                loose.append((index, image.parent))
        strays = {index for index, folder in loose if confirmed and folder not in confirmed}
        return [None if index in strays else image for index, image in enumerate(images)]

    def _at_path(self, parts: Parts, source: Path) -> list[Path]:
        """The longest ending of a path that exists in the folder named as `source`, or in any above."""
        start, stated = folder_key([*self.parts(source)[:-1], source.stem]), folder_key(parts[:-1])
        known = bool(_place_names(parts[-2:-1]) & self._by_place.keys())  # then the image is in that folder
        for skipped in range(len(stated) + 1 - known):
            for depth in range(len(start), -1, -1):
                if found := self._by_key.get((*start[:depth], *stated[skipped:], stem_key(parts[-1]))):
                    return found
        return []

    def _by_stem(self, parts: Parts, source: Path, stated_places: set[str]) -> list[Path]:
        """Images of this stem that lie in each folder that the name or `source` names, and in no other's."""
        own = _place_names([*parts[:-1], *self.parts(source)[:-1], source.stem])
        lists = [self._by_place[p].get(stem_key(parts[-1]), []) for p in ("", *own) if p in self._by_place]
        places = {path: _place_names(self.parts(path)[:-1]) for path in min(lists, key=len, default=[])}
        required = {place for place in own if place in self._by_place}
        return [path for path, above in places.items() if required <= above and above & stated_places <= own]

    def _choose(
        self,
        images: list[Path],
        source: Path,
        names: Iterable[str],
        folder: str,
        labelled: Container[Path] = (),
    ) -> Path | None:
        def fit(path: Path) -> tuple[bool, ...]:
            spelling = path.name in names, path.stem in names, path.parent.name == folder
            return path not in self.excluded, path in labelled, *spelling

        if len(images) < 2:
            return images[0] if images else None
        best, second = sorted(images, key=fit, reverse=True)[:2]
        if fit(best) == fit(second) and best not in self.excluded:
            advice = self.advise_excluding(second)
            raise InputError(f"{source} could mean the image {best} or {second}. Rename one, or {advice}.")
        return best
