"""Checks of a list of classes."""

import re
import unicodedata
from collections.abc import Iterable

from ..errors import InputError


def check_class_list(classes: object, key: str) -> None:
    """A string would pass for a list of letters."""
    if isinstance(classes, str):
        raise InputError(f"{key} must be a list of names, such as ['cat', 'dog'], not the text {classes!r}.")


def similar_names(classes: Iterable[str]) -> tuple[str, str] | None:
    """Two that differ only by case, by what parts their words, or by the number in `name#NUMBER`."""
    spellings: dict[str, str] = {}
    for name in classes:
        plain = unicodedata.normalize("NFKC", name).casefold()
        plain = re.sub(r"(?<=.)#\d+$|[\s_]|(?<=[^\W\d])-(?=[^\W\d])", "", plain)
        if (other := spellings.setdefault(plain, name)) != name:
            return other, name
    return None
