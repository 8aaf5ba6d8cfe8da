"""Checks of a 2D dataset, which `doctor` and training share."""

from collections import Counter
from collections.abc import Iterator

from ...errors import InputError
from .dataset import Dataset
from .records import Annotation, Split

_FAR_PAST_THE_EDGE = 0.2  # of a box's area
_MANY = 0.2  # of a split's boxes
_COUNTED = {  # the counts of a split that deserve a look
    "degenerate boxes dropped": "boxes have no area inside their image and are not trained on",
    "repeated boxes dropped": "boxes are given twice and count once",
    "boxes with reversed corners": "boxes were drawn backwards, unless their numbers are in another order",
    "images that EXIF turns": "images that EXIF turns count as labelled upright (else write `exif: ignored`)",
}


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


def find_warnings(dataset: Dataset, splits: dict[str, Split]) -> Iterator[str]:
    """A sentence for each thing that may be right, and may be a mistake."""
    for (first, second), pairs in dataset.shared.items():
        if pairs:
            trained = first != "train" or dataset.settings.says("allow", "overlap")
            yield (
                f"{first} and {second} overlap: {len(pairs)} {first} images, such as {pairs[0][0]}, are in "
                f"{second} too, or have an exact copy there.{'' if trained else ' They are not trained on.'}"
            )
    for reason, paths in dataset.left_out.items():
        if paths and reason not in ("being excluded", "being scored too"):
            yield f"{len(paths)} files are left out for {reason}, such as {paths[0]}."
    if bare := [e.image for group in dataset.groups.values() for e in group.entries if e.image == e.source]:
        yield f"{len(bare)} images have no label file and count as background, such as {bare[0]}."
    if dataset.format == "YOLO" and all(map(str.isdecimal, dataset.classes)):
        yield f"The classes are numbers. To name them, {dataset.settings.advice('names: [cat, dog]')}."
    trained_boxes = boxes_by_class(splits["train"]) if "train" in splits else {}
    if empty := ", ".join(repr(name) for name, count in trained_boxes.items() if not count):
        yield f"{dataset.root} has no training boxes of {empty:.300}, so a model cannot learn to find them."
    for split in splits.values():
        yield from _box_warnings(split)


def _area(box: tuple[float, ...]) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def _overhangs(item: Annotation) -> bool:
    return item.unclipped is not None and _area(item.box) < (1 - _FAR_PAST_THE_EDGE) * _area(item.unclipped)


def _box_warnings(split: Split) -> Iterator[str]:
    if not (total := split.counts["boxes"]):
        yield f"{split.origin} has no boxes, so nothing can be scored on it."
    for what, sentence in _COUNTED.items():
        if split.counts[what]:
            yield f"{split.origin}: {split.counts[what]} {sentence}, as in {split.examples[what].name}."
    cut = [record for record in split.records for item in record.annotations if _overhangs(item)]
    if len(cut) > _MANY * total:
        yield (
            f"{split.origin}: {len(cut)} of {total} boxes reach far past their image and are cut off, "
            f"as in {cut[0].path.name}. Check that they are for images of this size."
        )
