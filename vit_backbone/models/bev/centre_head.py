"""Boxes as peaks of a heat map, as in CenterPoint (Yin et al., 2021)."""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .box_code import CODE, MAX_BOXES, Detections, best_first, code_errors, decode, duplicates, encode, pick
from .grid import BEVGrid
from .records import Targets, in_box_axes

_FINE = 0.5  # metres; with larger cells, sparing such neighbours adds more duplicates than objects


class CentreHead(nn.Module):
    """Reads the grid [batch, dim, y, x], and predicts boxes as the peaks of a heat map.

    It predicts `boxes` [batch, K, 9], `labels` and `scores` [batch, K], best first.

    Args:
        dim: The grid's width.
        grid: Its cells.
        classes: Their names.
        temporal: The model takes each box's velocity from its match in the frame before, which needs no
            labels. Boxes then have 7 values here.
        overlaps: Keep a box whose centre lies in a better one of its class. It is usually the same object.
    """

    class_layers = ("output",)  # whose first rows are one for each class

    def __init__(
        self, dim: int, grid: BEVGrid, classes: Sequence[str], temporal: bool = False, overlaps: bool = False
    ) -> None:
        super().__init__()
        self.temporal, self.overlaps = temporal, overlaps
        self.grid, self.class_names, self.classes = grid, tuple(classes), len(classes)
        self.hidden = nn.Sequential(nn.Conv2d(dim, dim, 3, padding=1), nn.GELU())
        self.output = nn.Conv2d(dim, self.classes + CODE, 1)
        assert self.output.bias is not None
        nn.init.constant_(self.output.bias[: self.classes], -4.6)

    def forward(self, bev: Tensor) -> tuple[Tensor, Tensor]:
        """Class logits [batch, cells, classes] and box codes [batch, cells, 12], which `predict` decodes."""
        out = self.output(self.hidden(bev)).float().flatten(2).transpose(1, 2)
        centres = F.pad(self.grid.centres(bev.device), (0, CODE - 2))
        return out[..., : self.classes], out[..., self.classes :] + centres

    def loss(self, bev: Tensor, targets: Targets) -> dict[str, Tensor]:
        logits, codes = self(bev)
        cells, inside = self.grid.index(targets.boxes)
        real = targets.mask & inside
        bumps = self._bumps(targets.boxes).scatter(2, (cells * real)[..., None], 1.0) * real[..., None]
        classes = targets.labels[..., None].expand_as(bumps)
        heat = torch.zeros_like(logits.mT).scatter_reduce(1, classes, bumps, "amax").mT
        p = logits.sigmoid()
        found, empty = (1 - p) ** 2 * F.logsigmoid(logits), (1 - heat) ** 4 * p**2 * F.logsigmoid(-logits)
        empty = empty * ~targets.ignores(self.grid.centres(bev.device))[..., None]
        heat_loss = -torch.where(heat == 1, found, empty).sum()
        # The peak may land beside the true cell, so the neighbours learn the box too.
        weight, owner = bumps.max(1)
        weight = weight * (weight > 0.3)
        errors = code_errors(codes, pick(encode(targets.boxes), owner))
        box_loss = ((errors * weight).sum(1) * real.sum(1) / weight.sum(1).clamp(min=1)).sum()
        count = real.sum().clamp(min=1)
        return {"loss_heat": heat_loss / count, "loss_box": 0.5 * box_loss / count}

    def _bumps(self, boxes: Tensor) -> Tensor:
        """[batch, K, cells]: a Gaussian round each box's centre."""
        sigma = (boxes[..., 3:5].amin(-1) / 3).clamp(min=0.8 * self.grid.cell)[..., None]
        along_x, along_y = (
            torch.exp(-0.5 * ((axis - boxes[..., index, None]) / sigma) ** 2).clamp(min=1e-12)
            for index, axis in enumerate(self.grid.axes(boxes.device))
        )
        return (along_y[..., None] * along_x[..., None, :]).flatten(2)

    def _peaks(self, logits: Tensor, centres: Tensor) -> Tensor:
        """Bool [batch, classes, cells]. On a fine grid, a neighbour that points elsewhere is no rival."""
        rows, columns = self.grid.shape
        maps, places = (x.transpose(1, 2).unflatten(2, (rows, columns)) for x in (logits, centres))
        if self.grid.cell > _FINE:
            return (maps == F.max_pool2d(maps, 3, 1, 1)).flatten(2)
        rivals, theirs = F.pad(maps, (1, 1, 1, 1), value=-1e9), F.pad(places, (1, 1, 1, 1))
        beaten = torch.zeros_like(maps, dtype=torch.bool)
        for y, x in itertools.product(range(3), repeat=2):
            window = (..., slice(y, y + rows), slice(x, x + columns))
            apart = (theirs[window] - places).square().sum(1, keepdim=True)
            beaten = beaten | ((apart < self.grid.cell**2) & (rivals[window] > maps))
        return ~beaten.flatten(2)

    def predict(self, bev: Tensor) -> dict[str, Tensor]:
        logits, codes = self(bev)
        peaks = (logits.transpose(1, 2).sigmoid() * self._peaks(logits, codes[..., :2])).flatten(1)
        scores, index = peaks.topk(min(MAX_BOXES, peaks.shape[1]))
        boxes = decode(pick(codes, index % codes.shape[1]))[..., : 7 if self.temporal else 9]
        found = Detections(boxes, index // codes.shape[1], scores)
        return (found if self.overlaps else _without_overlaps(found))._asdict()


def _without_overlaps(found: Detections) -> Detections:
    """A distance that is unsure gives a ridge of heat with several peaks. All but the best then score 0."""
    better = found.boxes[:, :, None]
    along, across = in_box_axes(found.boxes[:, None, :, :2] - better[..., :2], better)
    inside = (along.abs() < better[..., 3] / 2) & (across.abs() < better[..., 4] / 2)
    return best_first(found, duplicates(inside, found.labels)[1])
