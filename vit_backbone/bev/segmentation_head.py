"""Which cells of the grid a vehicle covers."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..geometry.boxes import Boxes, contains
from .grid import BEVGrid

VEHICLES = ("car", "truck", "bus", "trailer", "construction_vehicle", "motorcycle", "bicycle")


def vehicle_mask(boxes: Boxes, grid: BEVGrid) -> np.ndarray:
    """[y, x]: the cells whose centre lies under a vehicle that was not wholly hidden."""
    centres, mask = grid.centres().numpy(), np.zeros(grid.side**2, bool)
    for box in boxes.values[np.isin(boxes.labels, VEHICLES) & (boxes.points != 0)]:
        radius = box[3:5].max()
        near = (np.abs(centres[:, 0] - box[0]) < radius) & (np.abs(centres[:, 1] - box[1]) < radius)
        mask[near] |= contains(box[None], centres[near])[:, 0]
    return mask.reshape(grid.side, grid.side)


class SegmentationHead(nn.Module):
    def __init__(self, dim: int, grid: BEVGrid) -> None:
        super().__init__()
        self.grid = grid
        self.layers = nn.Sequential(nn.Conv2d(dim, 16, 3, padding=1), nn.GELU(), nn.Conv2d(16, 1, 1))

    def forward(self, bev: Tensor) -> Tensor:
        """Logits [batch, y, x], offset so that training starts from mostly empty ground."""
        return self.layers(bev)[:, 0].float() - 3

    def loss(self, bev: Tensor, boxes: list[Boxes]) -> Tensor:
        logits = self(bev)
        target = torch.from_numpy(np.stack([vehicle_mask(own, self.grid) for own in boxes])).to(logits)
        return 10 * F.binary_cross_entropy_with_logits(logits, target, pos_weight=logits.new_tensor(2.0))
