"""Building a spec from a config's keys."""

from dataclasses import fields
from typing import Any, TypeVar

from .errors import InputError

Spec = TypeVar("Spec")


def from_fields(spec: type[Spec], given: dict[str, Any], owner: str) -> Spec:
    known = [field.name for field in fields(spec)]  # type: ignore[arg-type]
    if unknown := sorted(set(given) - set(known)):
        raise InputError(f"{owner} has no field {', '.join(unknown)}. It has {', '.join(known)}.")
    return spec(**given)
