"""The keys by which a user says that data which looks wrong is right."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import InputError
from .documents import read_document

TRUST_FILE = "trust.yaml"
TRUST_KEYS = tuple(f"trust_{x}" for x in ("calibration", "pairing", "times", "boxes", "labels", "splits"))


@dataclass(frozen=True)
class Trust:
    file: Path = Path(TRUST_FILE)  # where the keys are set
    keys: frozenset[str] = frozenset()

    @classmethod
    def of(cls, content: dict[str, Any], file: Path) -> "Trust":
        return cls(file, frozenset(k for k in TRUST_KEYS if str(content.get(k)).lower() in ("true", "yes")))

    @classmethod
    def in_folder(cls, folder: Path) -> "Trust":
        """For the sources whose own format has no place for the keys."""
        file = folder / TRUST_FILE
        content = (read_document(file) if file.is_file() else None) or {}
        if not isinstance(content, dict) or set(content) - set(TRUST_KEYS):
            raise InputError(f"{file} may hold only the keys {', '.join(TRUST_KEYS)}, each true or false.")
        return cls.of(content, file)

    def refuse(self, key: str, faults: Iterable[str]) -> None:
        """Raise the first of `faults`, unless `key` is set."""
        if key not in self.keys:
            for fault in faults:
                raise InputError(f"{fault} If it is right as it is, set `{key}: true` in {self.file}.")
