"""Which cells of the grid a vehicle covers."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from ...geometry.boxes import Boxes
from .grid import BEVGrid
from .records import Targets, box_tensors


class VehicleMapHead(nn.Module):
    """Reads the grid [batch, dim, y, x], and predicts `vehicles`: probabilities [batch, y, x].

    Args:
        dim: The grid's width.
        grid: Its cells.
    """

    def __init__(self, dim: int, grid: BEVGrid) -> None:
        super().__init__()
        self.grid = grid
        self.layers = nn.Sequential(nn.Conv2d(dim, 16, 3, padding=1), nn.GELU(), nn.Conv2d(16, 1, 1))

    def forward(self, bev: Tensor) -> Tensor:
        """Logits [batch, y, x], offset so that training starts from mostly empty ground."""
        return self.layers(bev)[:, 0].float() - 3

    def loss(self, bev: Tensor, targets: Targets) -> dict[str, Tensor]:
        wanted = targets.footprints(self.grid, targets.is_vehicle).float()
        counted = ~targets.ignores(self.grid.centres(bev.device)).view_as(wanted)
        weights = 2 * wanted + (1 - wanted) * counted
        return {"loss_vehicles": 10 * F.binary_cross_entropy_with_logits(self(bev), wanted, weights)}

    def predict(self, bev: Tensor) -> dict[str, Tensor]:
        return {"vehicles": self(bev).sigmoid()}


def vehicle_mask(boxes: Boxes, grid: BEVGrid) -> np.ndarray:
    """[y, x]: the cells whose centre lies under a vehicle that was not wholly hidden."""
    targets = Targets(box_tensors([boxes], ()))
    return targets.footprints(grid, targets.is_vehicle)[0].numpy()
