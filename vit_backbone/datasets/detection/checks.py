"""Checks of a 2D dataset, which `doctor` and training share."""

import hashlib
import itertools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from ...errors import InputError
from .dataset import Dataset
from .records import Annotation, Split

_FAR_PAST_THE_EDGE = 0.2  # of a box's area
_MANY = 0.2  # of a split's boxes


def boxes_by_class(split: Split) -> dict[str, int]:
    """The boxes that are trained on or scored."""
    counts = Counter(item.label for record in split.records for item in record.annotations if not item.ignore)
    return {name: counts[label] for label, name in enumerate(split.classes)}


def check_learnable(split: Split) -> None:
    if any(not item.ignore for record in split.records for item in record.annotations):
        return
    cause = "It has no boxes. Export the labels together with the images"
    if any(record.annotations for record in split.records):
        cause = "All of its boxes are marked crowd, difficult or DontCare. Remove the mark from some"
    elif record := next((record for record in split.records if record.degenerate), None):
        cause = (
            f"None of its boxes covers any part of its image, such as {record.degenerate[0].box} (left, top, "
            f"right, bottom) in {record.path.name}. Check their units and the order of their numbers"
        )
    raise InputError(f"Nothing can be learned from {split.origin}. {cause}.")


def shared_images(splits: dict[str, Split]) -> dict[tuple[str, str], list[tuple[Path, Path]]]:
    """For each pair of splits, the images of the second that are in the first too, or have a copy there."""
    by_size: dict[int, list[tuple[str, Path]]] = defaultdict(list)
    for name, split in splits.items():
        for record in split.records:
            by_size[record.path.stat().st_size].append((name, record.path))
    shared: dict[tuple[str, str], list[tuple[Path, Path]]] = {
        p: [] for p in itertools.combinations(splits, 2)
    }
    for files in by_size.values():
        if len({name for name, _ in files}) < 2:
            continue
        copies: dict[bytes, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for name, path in files:
            copies[hashlib.sha256(path.read_bytes()).digest()][name].append(path)
        for paths, (first, second) in itertools.product(copies.values(), shared):
            if first in paths and second in paths:
                in_first = set(paths[first])
                shared[first, second] += [(p if p in in_first else paths[first][0], p) for p in paths[second]]
    return shared


def find_warnings(
    dataset: Dataset, splits: dict[str, Split], shared: dict[tuple[str, str], list[tuple[Path, Path]]]
) -> list[str]:
    """A sentence for each kind of likely mistake. `shared` is what `shared_images` gives."""
    found = [*dataset.warnings, *_class_warnings(dataset, splits)]
    for (first, second), pairs in shared.items():
        total = len(splits[second].records)
        if same := [path for original, path in pairs if path == original]:
            found.append(
                f"{first} and {second} overlap: {len(same)} of the {total} {second} images are in both, "
                f"such as {same[0]}. Scores will be too high; keep each image in one split."
            )
        if copies := [(original, path) for original, path in pairs if path != original]:
            found.append(
                f"{len(copies)} of the {total} {second} images are exact copies of {first} images, such as "
                f"{copies[0][1]} of {copies[0][0]}. Scores will be too high; remove the copies."
            )
    for reason, paths in dataset.left_out.items():
        if paths:
            found.append(f"{len(paths)} images are left out for {reason}, such as {paths[0]}.")
    return found + [warning for split in splits.values() for warning in _box_warnings(split)]


def _example(splits: dict[str, Split], label: int) -> str:
    records = (record for split in splits.values() for record in split.records)
    path = next((r.path for r in records if any(item.label == label for item in r.annotations)), None)
    return f" (as in {path.name})" if path else ""


def _class_warnings(dataset: Dataset, splits: dict[str, Split]) -> Iterator[str]:
    spellings = defaultdict(list)
    for label, name in enumerate(dataset.classes):
        plain = unicodedata.normalize("NFKC", name).casefold().replace("_", " ")
        spellings[" ".join(plain.split())].append(label)
    for labels in spellings.values():
        if len(labels) > 1:
            names = " and ".join(f"{dataset.classes[label]!r}{_example(splits, label)}" for label in labels)
            yield (
                f"In {dataset.root}, the classes {names} differ only by case or spacing, and are trained as "
                "different classes. If they are one, spell them alike."
            )
    if "train" in splits and (
        empty := [k for k, count in boxes_by_class(splits["train"]).items() if not count]
    ):
        yield (
            f"{dataset.root} has no training boxes of {', '.join(map(repr, empty)):.300}, so a model cannot "
            "learn to find them. Add some, or ignore this if the class is not used."
        )


def _area(box: tuple[float, ...]) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def _overhangs(item: Annotation) -> bool:
    return item.unclipped is not None and _area(item.box) < (1 - _FAR_PAST_THE_EDGE) * _area(item.unclipped)


def _box_warnings(split: Split) -> Iterator[str]:
    if not (total := split.counts["boxes"]):
        yield f"{split.origin} has no boxes, so nothing can be scored on it."
    if dropped := [record for record in split.records for _ in record.degenerate]:
        yield (
            f"{split.origin}: {len(dropped)} boxes have no area inside their image and are not trained on, "
            f"such as {dropped[0].degenerate[0].box} (left, top, right, bottom) in {dropped[0].path.name}."
        )
    cut = [record for record in split.records for item in record.annotations if _overhangs(item)]
    if len(cut) > _MANY * total:
        yield (
            f"{split.origin}: {len(cut)} of {total} boxes reach far past their image and are cut off, "
            f"as in {cut[0].path.name}. Check that they are for images of this size, and in the format's own "
            "order: COCO's is x, y, width, height."
        )
    if specks := [record for record in split.records for item in record.annotations if max(item.box) <= 1]:
        yield (
            f"{split.origin}: {len(specks)} boxes lie inside their image's first pixel, as in "
            f"{specks[0].path.name}. If they are normalised to 0..1, multiply them by the image's size."
        )
    if twice := [
        r for r in split.records if len({(i.box, i.label) for i in r.annotations}) < len(r.annotations)
    ]:
        yield (
            f"{split.origin}: {len(twice)} images have the same box twice, such as {twice[0].path.name}. "
            "A detector can find only one of them; remove the other."
        )
    if repeated := [path for path, count in Counter(r.path for r in split.records).items() if count > 1]:
        yield (
            f"{split.origin}: {len(repeated)} images are listed more than once, such as {repeated[0]}. Each "
            "entry counts as an image with only its own boxes; merge them."
        )
