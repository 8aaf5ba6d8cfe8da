"""From camera tokens to boxes in the ego frame."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....tensors import upload
from ...cameras.tokens import CameraTokens
from ..box_code import MAX_BOXES, Detections, best_first, pick
from ..grid import BEVGrid
from ..records import Targets
from ..splat import splat
from .assignment import assign
from .merging import merge
from .network import FINER, BoxRefiner, CellNet
from .rays import CODE, DESCRIPTION, LOG_UNCERTAINTY, Rays

_WEIGHTS = (0.5, 0.5, 2.0, 1.0, 1.0, 1.0, 0.5, 0.5, 0.5, 0.5)  # of a description's errors
_JITTER = (0.1, 0.08, 0.06)  # of the guesses that the refiner trains on: the offsets and the log height
_REFINED = 48  # cells of an image that are refined in training
_CANDIDATES = 100  # and in detection
_NEAR_ENOUGH = 2.0  # metres; a score includes the chance that the distance is this exact


class Cells(NamedTuple):
    """The first look at each image."""

    features: Tensor  # [batch, cameras, rows, columns, dim]
    logits: Tensor  # [batch, cameras, cells, classes]
    codes: Tensor  # [batch, cameras, cells, CODE]
    rays: Rays
    real: Tensor  # [batch, cameras, cells]


class Found(NamedTuple):
    """A sample's boxes. Those that joined a better one score 0."""

    boxes: Tensor  # [batch, K, 7]
    labels: Tensor  # [batch, K], like the next two
    scores: Tensor
    cells: Tensor  # which cell found each, counted through all cameras


class ImageHead(nn.Module):
    """Reads `CameraTokens` in place of the grid: it finds objects in each image, lifts them and merges them.

    Its layers see neither a camera's pose nor its focal length, so what they learn carries to another rig.
    It predicts `boxes` [batch, K, 7], `labels` and `scores` [batch, K], best first.

    Args:
        dim: The width of its cells' features.
        grid: Where boxes are reported.
        classes: Their names.
        token_dim: The width of the camera tokens; by default `dim`.
        layers: How many times neighbouring tokens are mixed.
        temporal: The model matches each box with one of the frame before, which gives its velocity.
        upright: Refuse a camera that is rolled by over 30 degrees. Turn it off to train on such images.
    """

    reads_cameras = True
    class_layers = ("output",)  # whose first rows are one for each class

    def __init__(
        self,
        dim: int,
        grid: BEVGrid,
        classes: Sequence[str],
        token_dim: int | None = None,
        layers: int = 3,
        temporal: bool = True,
        upright: bool = True,
    ) -> None:
        super().__init__()
        self.grid, self.class_names, self.temporal, self.upright = grid, tuple(classes), temporal, upright
        self.cells = CellNet(token_dim or dim, dim, len(classes), layers)
        self.refiner = BoxRefiner(dim, token_dim or dim)

    def read(self, tokens: CameraTokens) -> Cells:
        rows, columns = (FINER * count for count in tokens.features.shape[2:4])
        rays = Rays.through(tokens.calibration, (rows, columns), tokens.stride / FINER)
        real = tokens.real.repeat_interleave(FINER, 2).repeat_interleave(FINER, 3).flatten(2)
        features, logits, codes = self.cells(tokens, rays.stretch)
        return Cells(features, logits, codes, rays, real)

    def _corrected(self, tokens: CameraTokens, cells: Cells, rays: Rays, guesses: Tensor) -> Tensor:
        return self.refiner(
            cells.features, cells.real, tokens.stride / FINER, tokens.calibration, rays, guesses
        )

    def loss(self, tokens: CameraTokens, targets: Targets) -> dict[str, Tensor]:
        return self.loss_of(tokens, self.read(tokens), targets)

    def loss_of(self, tokens: CameraTokens, cells: Cells, targets: Targets) -> dict[str, Tensor]:
        box, heat, share = assign(cells.rays, cells.real, targets)
        count = share.sum().clamp(min=1)
        labels = targets.labels.gather(1, box.flatten(1)).view_as(box)
        wanted = torch.zeros_like(cells.logits).scatter(3, labels[..., None], heat[..., None])
        errors = F.binary_cross_entropy_with_logits(cells.logits, wanted, reduction="none")
        errors = (errors * (cells.logits.sigmoid() - wanted) ** 2).sum(-1)
        # A near object covers hundreds of cells, and would drown the far ones.
        ignored = targets.ignored_tokens(cells.features.shape[2:4], tokens.stride / FINER)
        background = cells.real & ~ignored.flatten(2)
        weights = torch.where(heat > 0, (4 * share / heat.clamp(min=1e-6)).clamp(0.1, 1), background.float())
        boxes = pick(targets.boxes, box.flatten(1)).view(*box.shape, -1)
        first = _box_errors(cells.rays, cells.codes, boxes)
        # Cells are drawn in proportion to their share, so that each object gets a like number.
        odds, chosen = (share * heat / -torch.rand_like(share).log()).topk(min(_REFINED, share.shape[2]))
        rays, guesses = cells.rays.at(chosen), pick(cells.codes.detach(), chosen)
        guesses = guesses + F.pad(upload(_JITTER, odds.device), (0, CODE - 3)) * torch.randn_like(guesses)
        second = _box_errors(rays, self._corrected(tokens, cells, rays, guesses), pick(boxes, chosen))
        refined = heat.gather(2, chosen)
        return {
            "loss_heat": (errors * weights).sum() / count,
            "loss_guess": 0.5 * (first * share).sum() / count,
            "loss_box": 0.5 * (second * refined).sum() / refined.sum().clamp(min=1),
        }

    def on_grid(self, tokens: CameraTokens) -> Tensor:
        """[batch, dim, y, x]: each cell's features times its score, summed at its box's centre."""
        cells = self.read(tokens)
        centres = cells.rays.boxes(cells.codes.detach())[..., :3].flatten(1, 2)[:, :, None]
        scores = (cells.logits.sigmoid().amax(-1) * cells.real).flatten(1)[..., None]
        return splat(cells.features.flatten(1, 3), centres, scores, self.grid)

    def predict(self, tokens: CameraTokens) -> dict[str, Tensor]:
        """`boxes`, `labels` and `scores`. A box outside the grid scores 0."""
        boxes, labels, scores, _ = self.find(tokens, self.read(tokens))
        return best_first(Detections(boxes, labels, scores), self.grid.index(boxes)[1])._asdict()

    def find(self, tokens: CameraTokens, cells: Cells) -> Found:
        chances = cells.logits.sigmoid() * cells.real[..., None]
        maps = chances.view(-1, *cells.features.shape[2:4], chances.shape[-1]).permute(0, 3, 1, 2)
        peaks = (maps * (maps == F.max_pool2d(maps, 3, 1, 1))).reshape(*chances.shape[:2], -1)
        scores, index = peaks.topk(min(_CANDIDATES, peaks.shape[2]))
        labels, chosen = index // chances.shape[2], index % chances.shape[2]
        rays = cells.rays.at(chosen)
        codes = self._corrected(tokens, cells, rays, pick(cells.codes, chosen))
        uncertainty = (codes[..., LOG_UNCERTAINTY] + rays.log_distance(codes)).clamp(-9, 9).exp()[..., 0]
        scores = (scores * (1 - torch.exp(-_NEAR_ENOUGH / uncertainty))).flatten(1)
        scores, best = scores.topk(min(MAX_BOXES, scores.shape[1]))
        boxes = pick(rays.boxes(codes).flatten(1, 2), best)
        found = Detections(boxes, labels.flatten(1).gather(1, best), scores)
        first_cells = chances.shape[2] * torch.arange(chances.shape[1], device=chosen.device)
        sources = (chosen + first_cells[:, None]).flatten(1).gather(1, best)
        return Found(*merge(found, pick(rays.origin.flatten(1, 2), best)), sources)


def _box_errors(rays: Rays, codes: Tensor, boxes: Tensor) -> Tensor:
    """For each line: the description's weighted errors, and the distance's under a Laplace distribution."""
    wanted = rays.describe(boxes)
    described = ((codes[..., :DESCRIPTION] - wanted).abs() * upload(_WEIGHTS, codes.device)).sum(-1)
    miss, log_uncertainty = (
        (rays.log_distance(codes) - rays.log_distance(wanted)).abs(),
        codes[..., LOG_UNCERTAINTY],
    )
    log_uncertainty = log_uncertainty.clamp(-5, 2)
    return (
        described
        + (2 * miss + 0.2 * (miss.detach() * torch.exp(-log_uncertainty) + log_uncertainty + 5))[..., 0]
    )
