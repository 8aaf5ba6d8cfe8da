"""2D detection datasets: a COCO or VOC folder to checked records."""

from pathlib import Path

from ...errors import InputError
from ...files import PathLike
from .coco import find_coco_files, read_coco
from .records import Split
from .voc import find_voc_folder, read_voc

SPLITS = ("train", "val", "test")


def read_split(root: PathLike, split: str) -> Split:
    """One split of a folder. Without a test split, `test` is the validation split."""
    folder = Path(root).expanduser()
    if split not in SPLITS:
        raise InputError(f"split must be one of {', '.join(SPLITS)}, not {split!r}.")
    if not folder.is_dir():
        raise InputError(f"The dataset folder {folder} does not exist. Give yours with --data FOLDER.")
    if annotations := find_voc_folder(folder):
        result = read_voc(folder, annotations, split)
    elif files := find_coco_files(folder):
        result = read_coco(folder, files, split)
    else:
        raise InputError(f"{folder} holds neither VOC Annotations/*.xml nor COCO annotations/*.json.")
    if not result.records:
        raise InputError(f"The {split} split of {folder} has no images.")
    return result
