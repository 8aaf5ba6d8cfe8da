"""Classification datasets: a folder for each class."""

from pathlib import Path

from ..errors import InputError
from .detection.records import hold_out
from .images import SUFFIXES, find_images
from .split_names import split_called

_FALLBACKS = {"train": ("train",), "val": ("val",), "test": ("test", "val"), "all": ()}


def _folders(root: Path) -> dict[str, Path]:
    return {p.name: p for p in sorted(root.iterdir()) if p.is_dir() and not p.name.startswith((".", "__"))}


def _split_folders(top: Path) -> dict[str, Path]:
    """Empty if the classes lie at the top. One of them may be called `train`, if it holds images itself."""
    folders = _folders(top).values()
    named = [split_called(path.name) for path in folders]
    if not any(name == "train" and (all(named) or _folders(path)) for name, path in zip(named, folders)):
        return {}
    splits: dict[str, Path] = {}
    for path in folders:
        if (name := split_called(path.name)) not in ("train", "val", "test"):
            raise InputError(f"{path} lies beside train/, and is not val/ or test/. Rename or move it.")
        if splits.setdefault(name, path) != path:
            raise InputError(f"{splits[name]} and {path} are both the {name} split. Keep one.")
    return splits


def read_class_folders(root: str, split: str) -> tuple[list[str], list[tuple[Path, int]], bool]:
    """The class names, a split's images with their labels, and whether a fifth is held out."""
    if not (top := Path(root).expanduser()).is_dir():
        raise InputError(f"The dataset folder {top} does not exist. Give yours with --data FOLDER.")
    if split not in _FALLBACKS:
        raise InputError(f"split must be one of {', '.join(_FALLBACKS)}, not {split!r}.")
    splits = _split_folders(top)
    training = _folders(splits.get("train", top))
    classes = list(training)
    if len(classes) < 2:
        raise InputError(
            f"{splits.get('train', top)} must hold a folder of images for each class, two or more."
        )
    split_folder = next((splits[name] for name in _FALLBACKS[split] if name in splits), None)
    held_out = split != "all" and (split_folder is None or (split == "train" and "val" not in splits))
    items = []
    for name, folder in (training if split_folder is None else _folders(split_folder)).items():
        if name not in classes:
            raise InputError(
                f"{folder} is a class that training lacks. Rename it to one of {classes}, or remove it."
            )
        paths = {
            p.relative_to(folder).as_posix(): p for p in find_images(folder) if p.suffix.lower() in SUFFIXES
        }
        if not paths and name in training and folder == training[name]:
            raise InputError(f"{folder} holds no images. Add some, or remove the folder.")
        kept = hold_out(list(paths), split) if held_out else paths.keys()
        items += [(path, classes.index(name)) for key, path in paths.items() if key in kept]
    if not items:
        raise InputError(f"The {split} split of {top} has no images.")
    return classes, items, held_out
