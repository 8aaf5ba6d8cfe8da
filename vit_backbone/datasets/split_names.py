"""The names that people give to the splits of a dataset."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

_NAMES = {
    "train": "train training trn",
    "val": "val vali valid validate validation eval evaluation dev minival holdout",
    "test": "test testing testdev tst",
    "trainval": "trainval trainvalid trainvalidation",
}
_ENDINGS = ("", "set", "data", "images")
_SPLIT_OF = {name + end: key for key, names in _NAMES.items() for name in names.split() for end in _ENDINGS}
# Words that say what a folder or a file holds, and so nothing about which part of the data it is.
CONTENT_WORDS = {"data", "image", "images", "img", "imgs", "jpeg", "jpegimages", "xml", "xmls", "txt"}
CONTENT_WORDS |= {"annotation", "annotations", "annots", "ann", "anns", "label", "labels", "instances"}
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_FILLERS = CONTENT_WORDS | {"set", "dataset", "split", "list", "files", "ids", "obj"}


def words(name: str) -> list[str]:
    """`obj_TrainImages2017` is obj, train, images and 2017."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub("test.dev", "testdev", _CAPITAL.sub(" ", name).casefold()))


def _telling_words(name: str) -> list[str]:
    return [word for word in words(name) if word not in _FILLERS and not word.isdigit()]


@lru_cache(2**16)
def split_called(name: str) -> str | None:
    """The split of a name that says nothing else: `Validation` or `val2017`, not `train_station`."""
    return _SPLIT_OF.get("".join(_telling_words(name)))


@lru_cache(2**16)
def split_hinted(name: str) -> str | None:
    """The split of a name's last such word. It proves nothing: `test_track` may be a place."""
    return next((_SPLIT_OF[word] for word in reversed(words(name)) if word in _SPLIT_OF), None)


def splits_among(names: Iterable[str]) -> dict[str, str]:
    """The names that are a split's: by themselves, or as `cats_train` and `cats_val` are by each other."""
    found: dict[str, str] = {}
    alike = defaultdict[tuple[str, ...], dict[str, str]](dict)
    for name in names:
        if split := split_called(name):
            found[name] = split
        elif split := split_hinted(name):
            alike[tuple(word for word in _telling_words(name) if _SPLIT_OF.get(word) != split)][name] = split
    for family in alike.values():
        found |= family if len(set(family.values())) > 1 else {}
    return found
