"""COCO folders: the official layout, one folder a split, or a single annotation file."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files import read_json
from .records import Annotation, Split, hold_out, number

_WORDS = {"train": "train|training", "val": "val|valid|validation", "test": "test"}


def find_coco_files(root: Path) -> list[Path]:
    files = [p for pattern in ("*", "*/*") for p in sorted(root.glob(pattern)) if p.suffix.lower() == ".json"]
    return [p for p in files if not p.name.startswith((".", "captions_", "person_keypoints_", "image_info_"))]


def _file_of(root: Path, files: list[Path], split: str) -> Path | None:
    pattern = rf"(?<![a-z])({_WORDS[split]})(?![a-z])"
    found = [p for p in files if re.search(pattern, p.relative_to(root).as_posix().lower())]
    if len(found) > 1:
        raise InputError(f"{root} has several {split} files: {', '.join(map(str, found))}. Keep one.")
    return found[0] if found else None


def _image_path(root: Path, source: Path, name: str) -> Path:
    subset = source.stem.removeprefix("instances_")
    name = name.replace("\\", "/")
    for folder in (root / subset, root / "images" / subset, source.parent, root / "images", root):
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"{source} lists {name}, which is not in {root}, images/, {subset}/ or beside the file.")


def _categories(content: dict[str, Any]) -> dict[str, str]:
    return {str(category["id"]): str(category["name"]) for category in content["categories"]}


def read_coco(root: Path, files: list[Path], split: str) -> Split:
    train = _file_of(root, files, "train") or (files[0] if len(files) == 1 else None)
    if train is None:
        raise InputError(f"Which of {', '.join(map(str, files))} is for training? Put 'train' in its name.")
    val = _file_of(root, files, "val")
    source = {"train": train, "val": val, "test": _file_of(root, files, "test") or val}[split] or train
    shared = source == train and val in (None, train)
    content = read_json(source)
    try:
        names = _categories(content)
        classes = list(dict.fromkeys(_categories(content if source == train else read_json(train)).values()))
        images = content["images"]
        found = _annotations(content, names, classes)
        if shared:
            chosen = hold_out([image["file_name"] for image in images], split)
            images = [image for image in images if image["file_name"] in chosen]
        result = Split(classes, f"{source} {split}" + (" (a fifth is held out)" if shared else ""))
        for image in images:
            stated = number(image.get("height") or 0), number(image.get("width") or 0)
            result.add(_image_path(root, source, image["file_name"]), stated, found[str(image["id"])], source)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{source} is not valid COCO: {cause}.") from error
    return result


def _annotations(content: Any, names: dict[str, str], classes: list[str]) -> dict[str, list[Annotation]]:
    ids = {str(image["id"]) for image in content["images"]}
    if len(ids) < len(content["images"]):
        raise ValueError("two images have the same id")
    found = defaultdict(list)
    for item in content["annotations"]:
        name = names.get(str(item["category_id"]))
        if name not in classes or str(item["image_id"]) not in ids:
            raise ValueError(
                f"annotation {item.get('id')} has an image_id that is not listed, "
                "or a category that the training file lacks"
            )
        x, y, w, h = map(number, item["bbox"])
        crowd = bool(number(item.get("iscrowd") or 0))
        annotation = Annotation((x, y, x + w, y + h), classes.index(name), crowd, item.get("segmentation"))
        found[str(item["image_id"])].append(annotation)
    return found
