"""The names that people give to the splits of a dataset."""

import re
from collections.abc import Sequence
from functools import lru_cache

_NAMES = {
    "train": ("train", "training", "trn"),
    "val": (
        "val",
        "vali",
        "valid",
        "validate",
        "validation",
        "eval",
        "evaluation",
        "dev",
        "minival",
        "holdout",
    ),
    "test": ("test", "testing", "testdev", "tst"),
    "trainval": ("trainval", "trainvalid", "trainvalidation"),
}
_ENDINGS = ("", "set", "data", "images")
_SPLIT_OF = {name + end: split for split, names in _NAMES.items() for name in names for end in _ENDINGS}
_FILLERS = {"set", "split", "list", "data", "images", "files", "ids"}


def words(name: str) -> list[str]:
    """`obj_TrainImages2017` is obj, train, images and 2017."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


@lru_cache(4096)
def split_in_name(name: str) -> str | None:
    """ "train", "val", "test" or "trainval", if a word of the name says so. The last such word counts."""
    found = words(name)
    joined = [first + second for first, second in zip(found, found[1:])]  # train_val, test-dev
    return next((_SPLIT_OF[word] for word in reversed(found + joined) if word in _SPLIT_OF), None)


def split_in_path(parts: Sequence[str]) -> str | None:
    """The split that the innermost part of a path names."""
    return next(filter(None, map(split_in_name, reversed(parts))), None)


def split_called(name: str) -> str | None:
    """As `split_in_name`, for a name that says nothing else: `Validation` or `val2017`, not `cat_val`."""
    rest = "".join(word for word in words(name) if word not in _FILLERS and not word.isdigit())
    return _SPLIT_OF.get(rest)
