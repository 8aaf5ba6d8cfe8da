"""A folder of arrays with a bound on its size. Any of its files may be deleted at any time."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from ...files import atomic_path

_HASH = "[0-9a-f]" * 32


class FeatureCache:
    """Once it is full, the entries of other weights go, oldest first. After that it takes no more.

    Training reads its images in cycles, so replacing its own entries would lose each before its next use.
    """

    def __init__(self, folder: Path, limit: float) -> None:
        self.folder, self.limit = folder, limit
        self._size, self._written, self._is_full = 0, limit, False  # bytes: at the last count, and since

    def read(self, weights: str, name: str) -> np.ndarray | None:
        """None for an entry that is missing or damaged."""
        try:
            return np.load(self.folder / weights / f"{name}.npy")
        except (OSError, ValueError, EOFError):
            return None

    def write(self, weights: str, name: str, features: np.ndarray) -> None:
        if not self._is_full and (
            self._written > self.limit / 20 or self._size + self._written + features.nbytes > self.limit
        ):
            self._make_room(weights, features.nbytes)  # other processes may write here too
        if not self._is_full:
            with atomic_path(self.folder / weights / f"{name}.npy") as scratch:
                np.save(scratch, features)
                self._written += scratch.stat().st_size

    def _make_room(self, weights: str, needed: int) -> None:
        entries = []
        for path in self.folder.glob(f"{_HASH}/{_HASH}.npy"):
            with suppress(FileNotFoundError):
                entries.append((path.stat().st_mtime, path.stat().st_size, path))
        self._size, self._written = sum(size for _, size, _ in entries), 0
        wanted = self.limit if self._size + needed <= self.limit else 0.9 * self.limit  # so that this is rare
        for _, size, path in sorted(entries):
            if self._size + needed > wanted and path.parent.name != weights:
                path.unlink(missing_ok=True)
                self._size -= size
        self._is_full = self._size + needed > self.limit
