"""Classification datasets: a folder for each class."""

import os
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .holdout import assigns_splits, held_out, scored_images, shared_images
from .images import find_images
from .split_names import split_called, split_hinted, splits_among

SPLITS = ("train", "val", "test", "all")
_OUR_FILES = {".lock", "vis_data", "predictions.json", "tokens.json"}  # in a folder that a command wrote
_RUN_FOLDERS = ("work_dirs", "runs")
_LISTS = (".txt", ".csv", ".tsv", ".json")
_Images = dict[str, list[Path]]  # by class


class ClassSplit(NamedTuple):
    classes: list[str]  # those of the training split, if there is one
    items: list[tuple[Path, str]]  # each image with its class
    notes: list[str]  # on the images that are held out or left out
    held_out: bool  # we chose its images, as the folder has no validation split


def _subfolders(folder: Path, images: list[Path]) -> _Images:
    """A folder's images by subfolder. Those that lie in the folder itself are under ""."""
    found: _Images = {}
    for path in images:
        parts = path.parts[len(folder.parts) :]
        found.setdefault(parts[0] if len(parts) > 1 else "", []).append(path)
    return dict(sorted(found.items()))


def _read_splits(top: Path) -> dict[str, tuple[Path, _Images]]:
    """A folder called `train` is a class if it holds its images itself, and others have other names."""
    folders = _subfolders(top, find_images(top))
    inner = {name: _subfolders(top / name, images) for name, images in folders.items() if name}
    nested = {name for name, classes in inner.items() if classes.keys() - {""}}
    hints = {name: split for name in nested if (split := split_hinted(name))}
    named = hints if hints.keys() == inner.keys() and len({*hints.values()}) > 1 else splits_among(inner)
    if not named or (named.keys() != inner.keys() and nested.isdisjoint(named)):
        if inner and all({"val", "test"} & {*splits_among(own).values()} for own in inner.values()):
            if len(inner) == 1:  # as an archive unpacks
                return _read_splits(top / min(inner))
            raise InputError(f"In {top}, each class has splits of its own. Arrange them as train/CLASS/.")
        own = split_called(os.path.basename(os.path.abspath(top)))
        return {own if own in ("val", "test") else "train": (top, folders)}
    splits: dict[str, tuple[Path, _Images]] = {}
    for name in inner:
        if not (split := named.get(name, "").replace("trainval", "train")):
            raise InputError(
                f"{top / name} lies beside {next(iter(named))}/, and is not train/, val/ or test/. Put the "
                "classes inside those folders, or rename the folder that is no split."
            )
        if (other := splits.setdefault(split, (top / name, inner[name]))[0]) != top / name:
            raise InputError(f"{other} and {top / name} are both the {split} split. Keep one.")
    return splits


def _hold_out(folder: Path, images: _Images) -> tuple[_Images, _Images]:
    """Training and validation images. A class's only image is trained on."""
    train, val = {}, {}
    for name, paths in images.items():
        keys = [path.relative_to(folder / name).as_posix() for path in paths]
        held = held_out(keys) if len(keys) > 1 else set()
        train[name] = [path for key, path in zip(keys, paths) if key not in held]
        val[name] = [path for key, path in zip(keys, paths) if key in held]
    return train, val


def _refuse_split_lists(top: Path, classes: list[str]) -> None:
    """A fifth of our choice must not take the place of the user's own split."""
    others = [path for path in top.iterdir() if path.name not in (*classes, *_RUN_FOLDERS)]
    files = [file for path in others for file in (path.glob("*.*") if path.is_dir() else [path])]
    lists = sorted(file for file in files if file.suffix.lower() in _LISTS and file.is_file())
    named = splits_among(file.stem for file in lists)
    for file in lists:
        if file.stem in named or assigns_splits(file):
            raise InputError(f"{file} is not read. Sort the images into train/ and val/, or move it away.")


def _check_training(top: Path, folders: dict[str, tuple[Path, _Images]]) -> None:
    folder, classes = folders["train"][0], list(folders["train"][1])
    if folder == top:
        _refuse_split_lists(top, classes)
    for path in sorted(folder.glob("[!._@]*")):
        unused = path.is_dir() and path.name not in (*classes, *_RUN_FOLDERS)
        if unused and _OUR_FILES.isdisjoint(inside.name for inside in path.rglob("*")):
            raise InputError(f"{path} holds no images. Add some, or remove the folder.")
    if len(classes) < 2:
        deeper = "".join(f" If they are in {name}/, move them up or give that folder." for name in classes)
        raise InputError(f"{folder} must hold a folder of images for each class, two or more.{deeper}")
    named = {name.casefold(): name for name in classes}
    if "images" in named and (masks := named.keys() & {"masks", "labels", "annotations"}):
        raise InputError(
            f"{folder} holds {named['images']}/ and {named[min(masks)]}/, which are no classes. Give the "
            "folder that holds the classes. If they are, rename one."
        )
    if "val" in folders and (unknown := folders["val"][1].keys() - set(classes)):
        raise InputError(f"{folders['val'][0] / min(unknown)} is a class that training lacks. Rename it.")


def read_class_folders(root: str | Path, split: str) -> ClassSplit:
    """Without a test split, "test" is the validation split. "all" is every image that has a class."""
    if not (top := Path(root).expanduser()).is_dir():
        raise InputError(f"The dataset folder {top} does not exist. Give yours with --data FOLDER.")
    if split not in SPLITS:
        raise InputError(f"split must be one of {', '.join(SPLITS)}, not {split!r}.")
    folders, notes = _read_splits(top), []
    splits = {name: folders[name][1] for name in SPLITS if name in folders}
    if loose := [path for images in splits.values() for path in images.pop("", ())]:
        notes.append(f"{len(loose)} images are in no class's folder and are left out, such as {loose[0]}.")
    if split == "train" and "train" not in splits:
        raise InputError(f"By its folders' names, {top} is only for scoring. To train, call one train/.")
    if "train" in splits and split != "all":
        _check_training(top, folders)
        if "val" not in splits:
            splits["train"], splits["val"] = _hold_out(*folders["train"])
            notes.append("There is no val/, so a fifth of each class is held out.")
    items = {name: [(p, key) for key, paths in own.items() for p in paths] for name, own in splits.items()}
    chosen = sum(items.values(), []) if split == "all" else items.get(split, items.get("val", []))
    if split == "train":
        scored = set(scored_images(shared_images({name: [p for p, _ in own] for name, own in items.items()})))
        if scored:
            chosen = [item for item in chosen if item[0] not in scored]
            notes.append(f"{len(scored)} copies of scored images are left out, such as {min(scored)}.")
    if not chosen:
        raise InputError(" ".join([f"The {split} split of {top} has no images.", *notes]))
    is_held_out = split in ("val", "test") and not {split, "val"} & folders.keys()
    return ClassSplit(list(next(iter(splits.values()))), chosen, notes, is_held_out)
