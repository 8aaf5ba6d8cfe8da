"""A dataset's data.yaml: Ultralytics' keys, and ours, which settle what a folder leaves open."""

import difflib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ... import limits
from ...errors import InputError
from ...files import read_text
from ..images import READ_SUFFIXES, is_drawing
from ..split_names import split_called

_CHOICES = {
    "format": ("coco", "voc", "yolo", "kitti"),
    "crowd": ("learn", "ignore"),
    "exif": ("applied", "ignored"),
    "unlabelled": ("background", "skip"),
    "allow": ("similar-names", "overlap", "overhang", "box-limit"),
}
_KEYS = (*_CHOICES, "path", "train", "val", "test", "names", "nc", "kpt_shape", "rename", "exclude")
_USUAL_NAMES = ("data", "dataset")


@dataclass
class Settings:
    """docs/reference/datasets.md describes the keys."""

    file: Path  # which need not exist; messages say what to write in it
    keys: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key, choices in _CHOICES.items():
            if odd := [text for text in self.texts(key) if text.lower() not in choices]:
                raise InputError(f"In {self.file}, `{key}` takes {', '.join(choices)}, not {odd[0]!r:.80}.")

    def texts(self, key: str) -> list[str]:
        """A key that holds one text or a list of them."""
        value = self.keys.get(key, [])
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in values):
            raise InputError(f"In {self.file}, `{key}` must be a text or a list of them.")
        return values

    def says(self, key: str, choice: str) -> bool:
        return choice in map(str.lower, self.texts(key))

    def advice(self, *lines: str) -> str:
        return f"write {' or '.join(f'`{line}`' for line in lines)} in {self.file}"

    @property
    def places(self) -> dict[str, list[str]]:
        """For each split that is stated, its folders or files."""
        keys = sorted(self.keys, key=lambda key: key == split_called(key))  # `val` overrides `minival`
        return {split: self.texts(key) for key in keys if (split := split_called(key))}

    @property
    def rename(self) -> dict[str, str]:
        names = self.keys.get("rename", {})
        if not isinstance(names, dict) or not all(name and isinstance(name, str) for name in names.values()):
            raise InputError(f"In {self.file}, `rename` must map names to names, as in {{Car: car}}.")
        return names

    @property
    def names(self) -> list[str]:
        """YOLO's classes, by number."""
        names = self.keys.get("names", [])
        if isinstance(names, dict):
            names = [names.get(str(index)) for index in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
            raise InputError(
                f"In {self.file}, `names` must be a list such as [cat, dog], or number the classes from 0."
            )
        return names


def read_settings(path: Path) -> Settings | None:
    """None for YAML of another kind. Values stay text, so a class may be called `no`."""
    text, usual = read_text(path, limits.LABEL_BYTES), path.stem.lower() in _USUAL_NAMES
    if not usual and not any(key in text for key in ("names", "nc:", "path:")):
        return None
    try:
        keys = yaml.load(text, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}.") from error
    if not isinstance(keys, dict) or "cameras" in keys:
        return None
    of_data = isinstance(keys.get("train"), str | list) or keys.keys() <= set(_KEYS)  # not a model's config
    if not (usual or "names" in keys or (of_data and ("path" in keys or {"nc", "train"} <= keys.keys()))):
        return None
    for key in keys if usual else ():  # other tools' keys are left alone
        meant = difflib.get_close_matches(key.lower(), _KEYS, 1, 0.85)
        if meant and meant[0] not in keys and not split_called(key) and key != "name":
            raise InputError(f"{path} has the key `{key}`, which is not read. Call it `{meant[0]}`.")
    return Settings(path, {k: v for k, v in keys.items() if v not in ("", "null", "~", "None", [])})


def find_settings(folder: Path, files: list[Path]) -> tuple[Settings, Path]:
    """The settings nearest the top of a folder, and the folder of the data that they describe."""
    ranks: dict[tuple[int, bool], list[Path]] = {}
    for path in (path for path in files if path.suffix.lower() in (".yaml", ".yml")):
        ranks.setdefault((len(path.parts), path.stem.lower() not in _USUAL_NAMES), []).append(path)
    candidates = (list(filter(None, map(read_settings, ranks[rank]))) for rank in sorted(ranks))
    settings, *others = next(filter(None, candidates), [Settings(folder / "data.yaml")])
    if others:
        raise InputError(
            f"{settings.file} and {others[0].file} both describe a dataset. Give one of them in place of the "
            f"folder, or write {folder / 'data.yaml'} for all of it."
        )
    images = [path for path in files if path.suffix.lower() in READ_SUFFIXES]
    home = settings.file.parent
    if not any(path.is_relative_to(home) for path in images):  # as in configs/data.yaml
        home = folder
    elif home != folder and (other := next((p for p in images if _is_outside(p, home)), None)):
        raise InputError(
            f"{settings.file} describes only its own folder, and {other} lies outside it. Give that folder, "
            f"or write {folder / 'data.yaml'} for all of it."
        )
    return settings, stated_root(settings, home, within=folder if images else None)


def _is_outside(image: Path, folder: Path) -> bool:
    return not image.is_relative_to(folder) and not is_drawing(image)


def stated_root(settings: Settings, home: Path, within: Path | None = None) -> Path:
    """Where `path` leads. One that is missing, or not `within` the given folder, is its author's."""
    for stated in settings.texts("path")[:1]:
        for path in (home / os.path.expanduser(end) for end in [stated, *endings(stated)]):
            inside = within is None or Path(os.path.abspath(path)).is_relative_to(os.path.abspath(within))
            if inside and os.path.isdir(path):
                return path
        if not settings.places:  # nothing else tells that `home` is meant
            raise InputError(f"In {settings.file}, `path` names no folder in {home}. Mend or remove it.")
    return home


def path_parts(stated: str) -> list[str]:
    """Of a path that may be another computer's."""
    return [part for part in stated.replace("\\", "/").split("/") if part not in ("", ".", "..")]


def endings(stated: str) -> list[str]:
    """`a/b/c`, `b/c` and `c`."""
    parts = path_parts(stated)
    return ["/".join(parts[start:]) for start in range(len(parts))]
