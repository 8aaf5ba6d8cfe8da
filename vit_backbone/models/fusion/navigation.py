"""What a car knows, as tokens: the driving command, a route, and its own motion."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import InputError
from ...tensors import upload

COMMANDS = ("right", "left", "straight")  # by UniAD's and VAD's codes 0, 1 and 2
_WAVELENGTHS = (4.0, 16.0, 64.0, 256.0, 1024.0)  # of a route's metres, and of its points' order


class CommandEncoder(nn.Module):
    """One command a sample, by name or code, to [batch, 1, dim].

    The commands are "right" (0), "left" (1) and "straight" (2). A tensor of floats or bools, or one of
    several axes, holds one-hot vectors of three, as VAD's `gt_ego_fut_cmd` does.

    Args:
        dim: The token's width.
    """

    def __init__(self, dim: int = 32) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(COMMANDS), dim)

    def forward(self, commands: str | Sequence[str | int] | Tensor) -> Tensor:
        given = commands.tolist() if isinstance(commands, Tensor | np.ndarray | np.generic) else commands
        given = [given] if isinstance(given, str | int | float) else list(given)
        if given and all(isinstance(value, float | bool) for value in given):
            given = [given]  # codes are whole numbers, so this is a single one-hot vector
        codes = [_code(command) for command in given]
        return self.embedding(upload(codes, self.embedding.weight.device))[:, None]


def _code(command: Any) -> int:
    values = np.ravel(command.tolist() if isinstance(command, Tensor) else command).tolist()
    for code, name in enumerate(COMMANDS):
        one_hot = [other == name for other in COMMANDS]
        if values in ([name], one_hot) or (values == [code] and type(values[0]) is int):
            return code
    raise InputError(
        f"Unknown navigation command {command!r}. Use right (0), left (1) or straight (2): by name, as an "
        "integer, or as a one-hot vector of three."
    )


class _NumberEncoder(nn.Module):
    """A small MLP over a batch, or over a list with one entry or None for each sample."""

    def __init__(self, features: int, dim: int) -> None:
        super().__init__()
        self.features = features
        self.mlp = nn.Sequential(nn.Linear(features, dim), nn.GELU(), nn.Linear(dim, dim))

    def forward(self, values: Tensor | Sequence[Tensor | None]) -> Tensor | list[Tensor | None]:
        if isinstance(values, Tensor):
            return self._encode(values)
        if all(sample is None for sample in values):
            # No tokens, yet through the layers: DDP waits for a gradient for every parameter.
            return list(self.mlp(next(self.parameters()).new_zeros(len(values), 0, self.features)))
        return [
            None if sample is None else self._encode(torch.as_tensor(sample)[None])[0] for sample in values
        ]

    def _encode(self, values: Tensor) -> Tensor:
        weight = next(self.parameters())
        self._check(values)  # before the move: on a GPU, reading the answer would wait
        return self.mlp(self._features(upload(values, weight.device, torch.float32)).to(weight.dtype))

    def _check(self, values: Tensor) -> None:
        raise NotImplementedError

    def _features(self, values: Tensor) -> Tensor:
        raise NotImplementedError


class RouteEncoder(_NumberEncoder):
    """Route or target points [batch, P, 2], in metres in the ego frame, to [batch, P, dim].

    It also takes, and then returns, a list with [P, 2] or None for each sample.

    Args:
        dim: The tokens' width.
    """

    def __init__(self, dim: int = 32) -> None:
        super().__init__(6 * len(_WAVELENGTHS), dim)

    def _check(self, values: Tensor) -> None:
        if values.ndim != 3 or values.shape[2] != 2 or not values.isfinite().all():
            raise InputError(
                f"A route must be finite x and y, [batch, points, 2], not {list(values.shape)}. "
                "For routes of different lengths, give a list of [points, 2]."
            )

    def _features(self, values: Tensor) -> Tensor:
        order = torch.arange(values.shape[1], device=values.device).expand(len(values), -1)
        angles = torch.cat([values, order[..., None]], 2)[..., None] / upload(_WAVELENGTHS, values.device)
        return torch.cat([(2 * torch.pi * angles).sin(), (2 * torch.pi * angles).cos()], 3).flatten(2)


class EgoStateEncoder(_NumberEncoder):
    """States [batch, len(scales)] to [batch, 1, dim].

    Args:
        dim: The token's width.
        scales: Each value's usual size. The default suits velocity x and y in m/s, and yaw rate in rad/s.
    """

    scales: Tensor

    def __init__(self, dim: int = 32, scales: Sequence[float] = (5.0, 1.0, 0.3)) -> None:
        super().__init__(len(scales), dim)
        self.register_buffer("scales", torch.tensor(scales, dtype=torch.float32))

    def _check(self, values: Tensor) -> None:
        if values.shape[1:] != self.scales.shape or not values.isfinite().all():
            raise InputError(
                f"The ego state must be finite, [batch, {len(self.scales)}], not {list(values.shape)}. "
                "Where it is unknown, give a list with None for that sample."
            )

    def _features(self, values: Tensor) -> Tensor:
        return (values / self.scales)[:, None]
