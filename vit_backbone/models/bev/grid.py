"""The bird's-eye-view grid."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ... import limits
from ...errors import InputError
from ...tensors import upload


def _is_range(edges: Any) -> bool:
    numbers = np.shape(edges) == (2,) and all(isinstance(edge, Real) for edge in edges)
    return numbers and -math.inf < edges[0] < edges[1] < math.inf


@dataclass(frozen=True)
class BEVGrid:
    """Square cells on the ground. A BEV map is [channels, y, x]: both axes ascend.

    Args:
        reach: Metres from the car to each side of the grid, along an axis that has no range.
        cell: A cell's side in metres.
        heights: The lowest and highest z that the view transforms look at.
        x_range: The rear and the front edge, such as (0, 48) for a camera that looks forward.
        y_range: The right and the left edge.
    """

    reach: float = 51.2
    cell: float = 0.8
    heights: tuple[float, float] = (-1.0, 3.0)
    x_range: tuple[float, float] | None = None
    y_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        for name in ("heights", "x_range", "y_range"):
            if isinstance(getattr(self, name), list):
                object.__setattr__(self, name, tuple(getattr(self, name)))
        for name, edges in (("x_range", self.x_range), ("y_range", self.y_range)):
            if edges is not None and not _is_range(edges):
                raise InputError(f"{name} must be two numbers of metres, the lower first, not {edges!r}.")
            length = 2 * self.reach if edges is None else edges[1] - edges[0]
            if not 0 < 2 * self.cell <= length or abs(math.remainder(length, self.cell)) > 1e-6:
                whole = f"twice the grid's reach ({self.reach})" if edges is None else f"{name} {edges}"
                raise InputError(f"cell ({self.cell}) must divide {whole}.")
        limits.check_limit(
            max(self.shape), limits.BEV_SIDE, "BEV cells a side", "Use a larger cell, in metres."
        )

    @property
    def edges(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """The lowest and highest x, then the same of y."""
        return self.x_range or (-self.reach, self.reach), self.y_range or (-self.reach, self.reach)

    @property
    def shape(self) -> tuple[int, int]:
        """A map's rows, which go along y, and columns, which go along x."""
        columns, rows = (round((high - low) / self.cell) for low, high in self.edges)
        return rows, columns

    @property
    def area(self) -> int:
        """The number of cells."""
        return self.shape[0] * self.shape[1]

    @property
    def side(self) -> int:
        if self.shape[0] != self.shape[1]:
            raise InputError(f"This grid has {self.shape} cells, so it has no one side. Use its `shape`.")
        return self.shape[0]

    @property
    def farthest(self) -> float:
        """Metres from the car to the edge that is farthest from it."""
        return max(abs(edge) for axis in self.edges for edge in axis)

    def axes(self, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
        """The x of each column's centres, and the y of each row's."""
        x, y = (
            (torch.arange(count, device=device) + 0.5) * self.cell + low
            for count, (low, _) in zip(self.shape[::-1], self.edges)
        )
        return x, y

    def centres(self, device: torch.device | None = None) -> Tensor:
        """[area, 2] x and y of each cell, in the order of a flattened map."""
        return torch.stack(torch.meshgrid(*self.axes(device), indexing="xy"), -1).flatten(0, 1)

    def index(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The flat cell of each point [..., 2+], and whether it is in the grid at all."""
        (rows, columns), (x, y) = self.shape, self._from_corner(points).floor().long().unbind(-1)
        return y * columns + x, (x >= 0) & (x < columns) & (y >= 0) & (y < rows)

    def in_cells(self, xy: Tensor) -> Tensor:
        """Metres [..., 2] to a map's column and row, whose whole numbers are the centres of cells."""
        return self._from_corner(xy) - 0.5

    def to_unit(self, xy: Tensor) -> Tensor:
        """Metres [..., 2] to a scale on which the grid's edges are -1 and 1."""
        return torch.stack(
            [
                (x - (low + high) / 2) / ((high - low) / 2)
                for x, (low, high) in zip(xy.unbind(-1), self.edges)
            ],
            -1,
        )

    def from_unit(self, xy: Tensor) -> Tensor:
        return torch.stack(
            [x * ((high - low) / 2) + (low + high) / 2 for x, (low, high) in zip(xy.unbind(-1), self.edges)],
            -1,
        )

    def _from_corner(self, points: Tensor) -> Tensor:
        return (
            torch.stack([points[..., axis] - low for axis, (low, _) in enumerate(self.edges)], -1) / self.cell
        )

    def align(self, old: Tensor, old_from_new: np.ndarray | Tensor) -> Tensor:
        """Earlier maps [(batch,) channels, y, x], resampled into the present ego frame. Unseen ground is 0.

        `old_from_new` is [(batch,) 4, 4].
        """
        matrix = upload(torch.as_tensor(old_from_new), old.device, torch.float32).reshape(-1, 1, 4, 4)
        there = (self.centres(old.device)[:, None] * matrix[..., :2, :2]).sum(-1) + matrix[..., :2, 3]
        maps = old.float().reshape(-1, *old.shape[-3:])
        at = self.to_unit(there).view(-1, *self.shape, 2).expand(len(maps), -1, -1, -1)
        aligned = F.grid_sample(maps, at, align_corners=False).to(old.dtype)
        return aligned if old.ndim == 4 else aligned[0]
