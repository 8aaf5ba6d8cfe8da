"""From camera tokens to boxes in the ego frame."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....tensors import upload
from ...cameras.tokens import CameraTokens
from ..box_code import Detections, pick
from ..grid import BEVGrid
from ..lift_splat import splat
from ..targets import Targets
from .assignment import assign
from .merging import merge
from .network import FINER, CellNet, SecondLook
from .sight import CODE, DESCRIPTION, LOG_DOUBT, Sight

_WEIGHTS = (0.5, 0.5, 2.0, 1.0, 1.0, 1.0, 0.5, 0.5, 0.5, 0.5)  # of a description's errors
_JITTER = (0.1, 0.08, 0.06)  # of the guesses that the second look trains on: the offsets and the log height
_LOOKS = 48  # cells of an image that get a second look in training
_CANDIDATES = 100  # and in detection
_NEAR_ENOUGH = 2.0  # metres; a score includes the chance that the distance is this exact


class _Cells(NamedTuple):
    features: Tensor  # [batch, cameras, rows, columns, dim]
    logits: Tensor  # [batch, cameras, cells, classes]
    codes: Tensor  # [batch, cameras, cells, CODE]
    sight: Sight
    real: Tensor  # [batch, cameras, cells]


class ObjectHead(nn.Module):
    def __init__(self, width: int, dim: int, classes: int, layers: int) -> None:
        super().__init__()
        self.cells = CellNet(width, dim, classes, layers)
        self.second_look = SecondLook(dim, width)

    def _read(self, tokens: CameraTokens) -> _Cells:
        rows, columns = (FINER * count for count in tokens.features.shape[2:4])
        sight = Sight.through(tokens.calibration, (rows, columns), tokens.stride / FINER)
        real = tokens.real.repeat_interleave(FINER, 2).repeat_interleave(FINER, 3).flatten(2)
        features, logits, codes = self.cells(tokens, sight.stretch)
        return _Cells(features, logits, codes, sight, real)

    def _corrected(self, tokens: CameraTokens, cells: _Cells, sight: Sight, guesses: Tensor) -> Tensor:
        return self.second_look(cells.features, tokens.stride / FINER, tokens.calibration, sight, guesses)

    def loss(self, tokens: CameraTokens, targets: Targets, ignored: Tensor) -> dict[str, Tensor]:
        """`ignored` [batch, cameras, cells] marks cells that may show objects with no label."""
        cells = self._read(tokens)
        box, heat, share = assign(cells.sight, cells.real, targets)
        count = share.sum().clamp(min=1)
        labels = targets.labels.gather(1, box.flatten(1)).view_as(box)
        wanted = torch.zeros_like(cells.logits).scatter(3, labels[..., None], heat[..., None])
        errors = F.binary_cross_entropy_with_logits(cells.logits, wanted, reduction="none")
        errors = (errors * (cells.logits.sigmoid() - wanted) ** 2).sum(-1)
        # A near object covers hundreds of cells, and would drown the far ones.
        background = cells.real & ~ignored
        weights = torch.where(heat > 0, (4 * share / heat.clamp(min=1e-6)).clamp(0.1, 1), background.float())
        boxes = pick(targets.boxes, box.flatten(1)).view(*box.shape, -1)
        first = _box_errors(cells.sight, cells.codes, boxes)
        # Cells are drawn in proportion to their share, so that each object gets a like number of looks.
        odds, chosen = (share * heat / -torch.rand_like(share).log()).topk(min(_LOOKS, share.shape[2]))
        sight, guesses = cells.sight.at(chosen), pick(cells.codes.detach(), chosen)
        guesses = guesses + F.pad(upload(_JITTER, odds.device), (0, CODE - 3)) * torch.randn_like(guesses)
        second = _box_errors(sight, self._corrected(tokens, cells, sight, guesses), pick(boxes, chosen))
        looks = heat.gather(2, chosen)
        return {
            "loss_heat": (errors * weights).sum() / count,
            "loss_guess": 0.5 * (first * share).sum() / count,
            "loss_box": 0.5 * (second * looks).sum() / looks.sum().clamp(min=1),
        }

    def on_grid(self, tokens: CameraTokens, grid: BEVGrid) -> Tensor:
        """[batch, dim, y, x]: each cell's features times its score, summed at its box's centre."""
        cells = self._read(tokens)
        centres = cells.sight.boxes(cells.codes.detach())[..., :3].flatten(1, 2)[:, :, None]
        scores = (cells.logits.sigmoid().amax(-1) * cells.real).flatten(1)[..., None]
        return splat(cells.features.flatten(1, 3), centres, scores, grid)

    def detect(self, tokens: CameraTokens, grid: BEVGrid, limit: int) -> Detections:
        """Velocities are NaN, and a box outside the grid scores 0."""
        cells = self._read(tokens)
        chances = cells.logits.sigmoid() * cells.real[..., None]
        maps = chances.view(-1, *cells.features.shape[2:4], chances.shape[-1]).permute(0, 3, 1, 2)
        peaks = (maps * (maps == F.max_pool2d(maps, 3, 1, 1))).reshape(*chances.shape[:2], -1)
        scores, index = peaks.topk(min(_CANDIDATES, peaks.shape[2]))
        labels, chosen = index // chances.shape[2], index % chances.shape[2]
        sight = cells.sight.at(chosen)
        codes = self._corrected(tokens, cells, sight, pick(cells.codes, chosen))
        doubt = (codes[..., LOG_DOUBT] + sight.log_distance(codes)).clamp(-9, 9).exp()[..., 0]
        scores = (scores * (1 - torch.exp(-_NEAR_ENOUGH / doubt))).flatten(1)
        scores, best = scores.topk(min(limit, scores.shape[1]))
        boxes = F.pad(pick(sight.boxes(codes).flatten(1, 2), best), (0, 2), value=torch.nan)
        found = Detections(boxes, labels.flatten(1).gather(1, best), scores)
        boxes, labels, scores = merge(found, pick(sight.origin.flatten(1, 2), best))
        scores, order = (scores * grid.index(boxes)[1]).topk(scores.shape[1])
        return Detections(pick(boxes, order), labels.gather(1, order), scores)


def _box_errors(sight: Sight, codes: Tensor, boxes: Tensor) -> Tensor:
    """For each line: the description's weighted errors, and the distance's under a Laplace distribution."""
    wanted = sight.describe(boxes)
    described = ((codes[..., :DESCRIPTION] - wanted).abs() * upload(_WEIGHTS, codes.device)).sum(-1)
    miss, log_doubt = (sight.log_distance(codes) - sight.log_distance(wanted)).abs(), codes[..., LOG_DOUBT]
    log_doubt = log_doubt.clamp(-5, 2)
    return described + (2 * miss + 0.2 * (miss.detach() * torch.exp(-log_doubt) + log_doubt + 5))[..., 0]
