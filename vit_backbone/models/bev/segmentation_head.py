"""Which cells of the grid a vehicle covers."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...geometry.boxes import Boxes
from .grid import BEVGrid
from .targets import Targets, in_box_axes

VEHICLES = ("car", "truck", "bus", "trailer", "construction_vehicle", "motorcycle", "bicycle")


def footprints(targets: Targets, grid: BEVGrid) -> Tensor:
    """Bool [batch, y, x]: the cells whose centre lies under a box."""
    centres, covered = grid.centres(targets.boxes.device), []
    for boxes, _, real in targets.chunks():
        boxes = boxes[:, :, None]
        along, across = in_box_axes(centres - boxes[..., :2], boxes)
        inside = (along.abs() <= boxes[..., 3] / 2) & (across.abs() <= boxes[..., 4] / 2)
        covered.append((inside & real[..., None]).any(1))
    return torch.stack(covered).any(0).unflatten(1, grid.shape)


def vehicle_mask(boxes: Boxes, grid: BEVGrid) -> np.ndarray:
    """[y, x]: the cells whose centre lies under a vehicle that was not wholly hidden."""
    return footprints(Targets.of([boxes[boxes.points != 0]], VEHICLES, torch.device("cpu")), grid)[0].numpy()


class SegmentationHead(nn.Module):
    def __init__(self, dim: int, grid: BEVGrid) -> None:
        super().__init__()
        self.grid = grid
        self.layers = nn.Sequential(nn.Conv2d(dim, 16, 3, padding=1), nn.GELU(), nn.Conv2d(16, 1, 1))

    def forward(self, bev: Tensor) -> Tensor:
        """Logits [batch, y, x], offset so that training starts from mostly empty ground."""
        return self.layers(bev)[:, 0].float() - 3

    def loss(self, bev: Tensor, vehicles: Targets) -> Tensor:
        logits, target = self(bev), footprints(vehicles, self.grid).float()
        return 10 * F.binary_cross_entropy_with_logits(logits, target, weight=1 + target)
