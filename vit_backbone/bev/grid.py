"""The bird's-eye-view grid."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import limits
from ..errors import InputError
from ..tensors import upload


@dataclass(frozen=True)
class BEVGrid:
    """A square of square cells round the car. A BEV map is [channels, y, x]: both axes ascend.

    Args:
        reach: Metres from the car to each side of the square.
        cell: A cell's side in metres.
        heights: The lowest and highest z that the view transforms look at.
    """

    reach: float = 51.2
    cell: float = 0.8
    heights: tuple[float, float] = (-1.0, 3.0)

    def __post_init__(self) -> None:
        if not 0 < self.cell <= self.reach or abs(self.side * self.cell - 2 * self.reach) > 1e-6:
            raise InputError(f"cell ({self.cell}) must divide twice the grid's reach ({self.reach}).")
        limits.check_limit(self.side, limits.BEV_SIDE, "BEV cells a side", "Use a larger cell, in metres.")

    @property
    def side(self) -> int:
        return round(2 * self.reach / self.cell)

    def centres(self, device: torch.device | None = None) -> Tensor:
        """[side * side, 2] x and y of each cell, in the order of a flattened map."""
        axis = (torch.arange(self.side, device=device) + 0.5) * self.cell - self.reach
        return torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1).flatten(0, 1)

    def index(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The flat cell of each point [..., 2+], and whether it is in the grid at all."""
        xy = ((points[..., :2] + self.reach) / self.cell).floor().long()
        return xy[..., 1] * self.side + xy[..., 0], ((xy >= 0) & (xy < self.side)).all(-1)

    def in_cells(self, xy: Tensor) -> Tensor:
        """Metres [..., 2] to a map's column and row, whose whole numbers are the centres of cells."""
        return (xy + self.reach) / self.cell - 0.5

    def align(self, old: Tensor, old_from_new: np.ndarray | Tensor) -> Tensor:
        """Earlier maps [(batch,) channels, y, x], resampled into today's ego frame. Unseen ground is zero.

        `old_from_new` is [(batch,) 4, 4].
        """
        matrix = upload(torch.as_tensor(old_from_new), old.device, torch.float32).reshape(-1, 1, 4, 4)
        there = (self.centres(old.device)[:, None] * matrix[..., :2, :2]).sum(-1) + matrix[..., :2, 3]
        maps = old.float().reshape(-1, *old.shape[-3:])
        at = there.view(-1, self.side, self.side, 2).expand(len(maps), -1, -1, -1) / self.reach
        aligned = F.grid_sample(maps, at, align_corners=False).to(old.dtype)
        return aligned if old.ndim == 4 else aligned[0]
