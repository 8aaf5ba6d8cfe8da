"""Pascal VOC folders."""

from pathlib import Path
from xml.etree import ElementTree

from ... import limits
from ...errors import InputError
from ...files import check_file_size, read_text
from ..images import list_images
from .records import Annotation, Split, hold_out, number

_Objects = list[tuple[str, tuple[float, ...], bool]]


def _child(folder: Path, *names: str) -> Path | None:
    return next((p for p in sorted(folder.iterdir()) if p.name.lower() in names and p.is_dir()), None)


def _xml_files(folder: Path) -> dict[str, Path]:
    return {p.stem: p for p in sorted(folder.iterdir()) if p.suffix.lower() == ".xml" and p.name[0] != "."}


def find_voc_folder(root: Path) -> Path | None:
    folder = _child(root, "annotations") or root
    return folder if _xml_files(folder) else None


def _parse(path: Path) -> tuple[tuple[float, float], _Objects]:
    check_file_size(path, limits.XML_BYTES)
    try:
        tree = ElementTree.parse(path)
        height, width = (number(tree.findtext(f"size/{side}") or 0) for side in ("height", "width"))
        objects = []
        for item in tree.findall("object"):
            fields = ["name", *(f"bndbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax"))]
            name, *edges = texts = [(item.findtext(field) or "").strip() for field in fields]
            if not all(texts):
                raise ValueError(f"an object has no {fields[texts.index('')]}")
            difficult = (item.findtext("difficult") or "").strip().lower() in ("1", "true")
            objects.append((name, tuple(number(edge) - 1 for edge in edges), difficult))  # VOC counts from 1
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not a valid VOC annotation: {error}.") from error
    return (height, width), objects


def _names(root: Path, available: list[str], split: str) -> tuple[list[str], str]:
    lists = {p.stem.lower(): p for p in (root / "ImageSets" / "Main").glob("*.[tT][xX][tT]")}

    def listed(name: str) -> list[str]:
        return [line.strip() for line in read_text(lists[name]).splitlines() if line.strip()]

    if split == "test" and "test" in lists:
        return listed("test"), lists["test"].name
    if "val" in lists and split != "train":
        return listed("val"), lists["val"].name
    if "val" in lists and "train" in lists:
        return listed("train"), lists["train"].name
    pool = next((listed(name) for name in ("trainval", "train") if name in lists), available)
    pool = sorted(set(pool) - set(listed("test") if "test" in lists else ()))
    if "val" in lists:
        return sorted(set(pool) - set(listed("val"))), "the images outside val.txt and test.txt"
    return sorted(hold_out(pool, split)), "no val.txt, so a fifth is held out"


def read_voc(root: Path, annotations: Path, split: str) -> Split:
    files = _xml_files(annotations)
    parsed = {name: _parse(path) for name, path in files.items()}
    folder = _child(root, "jpegimages", "images") or root
    images = {path.stem: path for path in list_images(folder)}
    names, origin = _names(root, list(files), split)
    classes = sorted({name for _, objects in parsed.values() for name, _, _ in objects})
    result = Split(classes, f"{root} {split} ({origin})")
    for entry in names:
        name = entry if entry in images else Path(entry).stem
        if name not in images or name not in files:
            what, where = ("image", folder) if name not in images else ("XML file", annotations)
            raise InputError(f"{where} has no {what} called {entry!r}. Add it, or take it out of the split.")
        stated, objects = parsed[name]
        boxes = [Annotation(box, classes.index(label), difficult) for label, box, difficult in objects]
        result.add(images[name], stated, boxes, files[name])
    if unlabelled := set(images) - set(files):
        result.counts["images of the folder left out for having no XML file"] = len(unlabelled)
    return result
