"""Sequences that start alike, packed so that the language model reads what they share only once."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor, nn

from ...tensors import upload

Piece = int | Tensor  # a word's id, or embeddings [length, dim], which are alike if they are one object
_LONGEST = 2048  # tokens that a pack holds beside its longest sequence. Its mask grows with the square.


def length_of(pieces: Sequence[Piece]) -> int:
    return sum(1 if isinstance(piece, int) else len(piece) for piece in pieces)


def embed(pieces: Sequence[Piece], words: nn.Embedding) -> Tensor:
    """[length, dim], in the dtype of `words`."""
    parts = []
    for are_ids, run in groupby(pieces, lambda piece: isinstance(piece, int)):
        values: list = list(run)
        parts += [words(upload(values, words.weight.device))] if are_ids else values
    return torch.cat([part.to(words.weight.dtype) for part in parts])


class Pack:
    """A tree of sequences, laid out as one. Each token sees those before it in its own sequence."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self.length = 0
        self._paths: list[list[int]] = []
        self._starts: dict[tuple[int, bool, int], int] = {}  # by the token before, and the piece

    @property
    def is_full(self) -> bool:
        return self.length > _LONGEST + max(map(len, self._paths), default=0)

    def add(self, pieces: Sequence[Piece]) -> list[int]:
        """Returns the place of each of the sequence's tokens."""
        path: list[int] = []
        for piece in pieces:
            is_id, count = isinstance(piece, int), length_of([piece])
            key = (path[-1] if path else -1, is_id, piece if isinstance(piece, int) else id(piece))
            if key not in self._starts:
                self._starts[key] = self.length
                self.pieces.append(piece)
                self.length += count
            path += range(self._starts[key], self._starts[key] + count)
        self._paths.append(path)
        return path

    def layout(self, length: int) -> tuple[Tensor, Tensor]:
        """Padded to `length`: each token's position, and bool [length, length] for what it may see."""
        positions, allowed = torch.zeros(length, dtype=torch.long), torch.eye(length, dtype=torch.bool)
        for path in map(torch.tensor, self._paths):
            positions[path] = torch.arange(len(path))
            allowed[path[:, None], path] = True
        return positions, allowed.tril()
