"""The driving command as a token."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..errors import InputError

COMMANDS = ("right", "left", "straight")  # by UniAD's and VAD's codes 0, 1 and 2


class CommandEncoder(nn.Module):
    """One command a sample, by name or code, to [batch, 1, dim]."""

    def __init__(self, dim: int = 32) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(COMMANDS), dim)

    def forward(self, commands: str | Sequence[str | int] | Tensor) -> Tensor:
        given = commands.tolist() if isinstance(commands, Tensor) else commands
        codes = [_code(command) for command in ([given] if isinstance(given, str | int) else given)]
        return self.embedding(torch.tensor(codes, device=self.embedding.weight.device))[:, None]


def _code(command: str | int) -> int:
    for code, name in enumerate(COMMANDS):
        if command in (code, name):
            return code
    raise InputError(f"Unknown navigation command {command!r}. Use right (0), left (1) or straight (2).")
