"""The bird's-eye-view grid."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import limits
from ..errors import InputError


@dataclass(frozen=True)
class BEVGrid:
    """Square cells from -`reach` to `reach` metres. A BEV map is [channels, y, x]: both axes ascend."""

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

    def align(self, old: Tensor, old_from_new: np.ndarray | Tensor) -> Tensor:
        """An earlier map [channels, y, x], resampled into today's ego frame. Unseen ground is zero."""
        centres = self.centres(old.device)
        matrix = torch.as_tensor(old_from_new).to(centres)
        there = (centres[:, None] * matrix[:2, :2]).sum(-1) + matrix[:2, 3]
        at = there.view(1, self.side, self.side, 2) / self.reach
        return F.grid_sample(old[None].float(), at, align_corners=False)[0].to(old.dtype)
