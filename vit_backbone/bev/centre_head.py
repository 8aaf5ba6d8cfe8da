"""Boxes as peaks of a heat map, as in CenterPoint (Yin et al., 2021)."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .box_code import CODE, Detections, Targets, code_errors, decode
from .grid import BEVGrid

_FINE = 0.5  # metres; with larger cells, sparing such neighbours adds more duplicates than objects


class CentreHead(nn.Module):
    def __init__(self, dim: int, classes: int, grid: BEVGrid) -> None:
        super().__init__()
        self.grid, self.classes = grid, classes
        self.hidden = nn.Sequential(nn.Conv2d(dim, dim, 3, padding=1), nn.GELU())
        self.output = nn.Conv2d(dim, classes + CODE, 1)
        assert self.output.bias is not None
        nn.init.constant_(self.output.bias[:classes], -4.6)

    def forward(self, bev: Tensor) -> tuple[Tensor, Tensor]:
        """Class logits [batch, cells, classes] and box codes [batch, cells, CODE]."""
        out = self.output(self.hidden(bev)).float().flatten(2).transpose(1, 2)
        centres = F.pad(self.grid.centres(bev.device), (0, CODE - 2))
        return out[..., : self.classes], out[..., self.classes :] + centres

    def loss(self, bev: Tensor, targets: list[Targets]) -> dict[str, Tensor]:
        centres = self.grid.centres(bev.device)
        heat_loss = box_loss = centres.new_zeros(())
        for logits, codes, (boxes, labels) in zip(*self(bev), targets):
            cells, _ = self.grid.index(boxes)
            spread = (boxes[:, 3:5].amin(1) / 3).clamp(min=0.8 * self.grid.cell)
            bumps = torch.exp(-0.5 * ((centres[:, None] - boxes[:, :2]) ** 2).sum(-1) / spread**2)
            bumps[cells, torch.arange(len(cells))] = 1
            heat = torch.zeros_like(logits).scatter_reduce(1, labels.expand_as(bumps), bumps, "amax")
            p = logits.sigmoid()
            found, empty = (1 - p) ** 2 * F.logsigmoid(logits), (1 - heat) ** 4 * p**2 * F.logsigmoid(-logits)
            heat_loss = heat_loss - torch.where(heat == 1, found, empty).sum()
            # The peak may land beside the true cell, so the neighbours learn the box too.
            weight, owner = F.pad(bumps, (0, 1)).max(1)
            near = weight > 0.3
            errors = code_errors(codes[near], boxes[owner[near]])
            box_loss = box_loss + (errors * weight[near]).sum() * len(boxes) / weight[near].sum().clamp(min=1)
        count = max(sum(len(target.labels) for target in targets), 1)
        return {"loss_heat": heat_loss / count, "loss_box": 0.5 * box_loss / count}

    def _unbeaten(self, logits: Tensor, centres: Tensor) -> Tensor:
        """[classes, cells]: the peaks. On a fine grid, a neighbour that points elsewhere is no rival."""
        side = self.grid.side
        maps, places = (x.T.unflatten(1, (side, side)) for x in (logits, centres))
        if self.grid.cell > _FINE:
            return (maps == F.max_pool2d(maps, 3, 1, 1)).flatten(1)
        rivals, theirs = F.pad(maps, (1, 1, 1, 1), value=-1e9), F.pad(places, (1, 1, 1, 1))
        beaten = torch.zeros_like(maps, dtype=torch.bool)
        for y, x in itertools.product(range(3), repeat=2):
            same = (theirs[:, y : y + side, x : x + side] - places).square().sum(0) < self.grid.cell**2
            beaten = beaten | (same & (rivals[:, y : y + side, x : x + side] > maps))
        return ~beaten.flatten(1)

    def detect(self, bev: Tensor, limit: int) -> list[Detections]:
        results = []
        for logits, codes in zip(*self(bev)):
            peaks = logits.T.sigmoid() * self._unbeaten(logits, codes[:, :2])
            scores, index = peaks.flatten().topk(min(limit, peaks.numel()))
            results.append(Detections(decode(codes[index % len(codes)]), index // len(codes), scores))
        return results
