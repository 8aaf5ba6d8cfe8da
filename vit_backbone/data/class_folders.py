"""Classification datasets: a folder for each class."""

from pathlib import Path

from ..errors import InputError
from .detection.records import hold_out
from .images import list_images

_VAL = ("val", "valid", "validation")
_NAMES = {"train": ("train",), "val": _VAL, "test": ("test", *_VAL), "all": ()}


def _folders(root: Path) -> dict[str, Path]:
    return {p.name: p for p in sorted(root.iterdir()) if p.is_dir() and not p.name.startswith((".", "__"))}


def read_class_folders(root: str, split: str) -> tuple[list[str], list[tuple[Path, int]], bool]:
    """The class names, a split's images with their labels, and whether a fifth is held out."""
    if not (top := Path(root).expanduser()).is_dir():
        raise InputError(f"The dataset folder {top} does not exist. Give yours with --data FOLDER.")
    splits = {name.lower(): path for name, path in _folders(top).items()}
    if split not in _NAMES:
        raise InputError(f"split must be one of {', '.join(_NAMES)}, not {split!r}.")
    if "train" in splits and (odd := set(splits) - {"train", *_NAMES["test"]}):
        raise InputError(
            f"{splits[min(odd)]} lies beside train/, and is not val/ or test/. Rename or move it."
        )
    training = _folders(splits.get("train", top))
    classes = list(training)
    if len(classes) < 2:
        raise InputError(
            f"{splits.get('train', top)} must hold a folder of images for each class, two or more."
        )
    own = next((splits[name] for name in _NAMES[split] if name in splits and "train" in splits), None)
    held_out = split != "all" and (own is None or (split == "train" and not set(_VAL) & set(splits)))
    items = []
    for name, folder in (training if own is None else _folders(own)).items():
        if name not in classes:
            raise InputError(
                f"{folder} is a class that training lacks. Rename it to one of {classes}, or remove it."
            )
        paths = list_images(folder)
        if not paths and name in training and folder == training[name]:
            raise InputError(f"{folder} holds no images. Add some, or remove the folder.")
        kept = hold_out([path.name for path in paths], split) if held_out else {path.name for path in paths}
        items += [(path, classes.index(name)) for path in paths if path.name in kept]
    if not items:
        raise InputError(f"The {split} split of {top} has no images.")
    return classes, items, held_out
