"""What a view transform takes from an `ImageHead`: supervision, distances, and boxes to start the grid from.

BEVFormer v2 (Yang et al., 2023) and Far3D (Jiang et al., 2024) use a head on the images in these ways.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import InputError
from ..cameras.tokens import CameraTokens
from ..parts import Part, build_part
from .box_code import heading_code, pick
from .grid import BEVGrid
from .image_head.head import Cells, Found, ImageHead
from .image_head.network import FINER, read_pixels
from .image_head.rays import LOG_UNCERTAINTY
from .records import Targets, in_box_axes

_DRAWN = 128  # of a sample's best boxes
_MARGIN = 1.0  # metres round a box in which cells still describe it, so that a pedestrian has several
_FADE = 0.05  # the score under which a box fades out, so that none appears at a stroke
_BOX_FACTS = 17
_CELL_FACTS = 6


class Objects(NamedTuple):
    """The images as maps of fine cells. Fields with no other note are [batch, cameras, rows, columns]."""

    cells: CameraTokens  # of width `dim`, which know their direction and their object's heading
    chance: Tensor  # that a cell shows an object
    centres: Tensor  # [..., 3]: that object's, in the ego frame
    uncertainty: Tensor  # of its distance, as a share of that
    surface: Tensor  # the square metres of it that the cell shows
    start: Tensor  # [batch, grid cells, dim]: the boxes, and the ground
    losses: dict[str, Tensor]


class ObjectFinder(nn.Module):
    """None of its weights belongs to a place on the grid or to a rig, so a few hundred frames train it."""

    def __init__(self, head: Part, dim: int, token_dim: int, grid: BEVGrid, classes: Sequence[str]) -> None:
        super().__init__()
        if not classes:
            raise InputError("A view transform with objects needs the classes that it is to find.")
        self.grid = grid
        self.head = build_part(head, "view.objects", dim=dim, token_dim=token_dim, grid=grid, classes=classes)
        if not isinstance(self.head, ImageHead):
            raise InputError("view.objects must be an ImageHead, or None to learn each token's distance.")
        self.cell_embedding = nn.Linear(_CELL_FACTS, dim)
        self.box_embedding = nn.Linear(dim + _BOX_FACTS, dim)
        self.ground_embedding = nn.Linear(dim, dim)

    def forward(self, tokens: CameraTokens, targets: Targets | None = None) -> Objects:
        cells = self.head.read(tokens)
        losses = {} if targets is None else self.head.loss_of(tokens, cells, targets)
        shape, codes = cells.features.shape[:4], cells.codes.detach()
        chance = (cells.logits.detach().sigmoid().amax(-1) * cells.real).view(shape)
        boxes = cells.rays.boxes(codes)
        facts = torch.cat([cells.rays.direction[..., :2], heading_code(boxes[..., 6:])], -1)
        features = cells.features + self.cell_embedding(facts.to(cells.features.dtype)).view_as(
            cells.features
        )
        grids = tuple(tuple((FINER * r, FINER * c) for r, c in sample) for sample in tokens.grids)
        fine = replace(tokens, grids=grids, features=features, stride=tokens.stride / FINER)  # type: ignore[arg-type]
        fine = replace(fine, features=fine.without_padding(features))
        return Objects(
            fine,
            chance,
            boxes[..., :3].view(*shape, 3),
            codes[..., LOG_UNCERTAINTY].clamp(-5, 0).exp().view(shape),
            (cells.rays.log_distance(codes).clamp(max=7).exp() * cells.rays.angle).square().view(shape),
            self._boxes(self.head.find(tokens, cells), cells) + self._ground(fine, chance),
            {f"{name}_image": value for name, value in losses.items()},
        )

    def _boxes(self, found: Found, cells: Cells) -> Tensor:
        """Each grid cell describes the likeliest box at its place, and where that is seen from."""
        scores, best = found.scores.detach().topk(min(_DRAWN, found.scores.shape[1]))
        boxes, source = pick(found.boxes.detach(), best), found.cells.gather(1, best)
        away = F.normalize(pick(cells.rays.direction.flatten(1, 2), source)[..., :2], dim=-1)
        places = self.grid.centres(boxes.device)
        with torch.no_grad():
            owner = (scores[:, None] * _cover(places[:, None], boxes[:, None], _MARGIN)).argmax(-1)
        columns = [
            scores[..., None],
            boxes[..., 2:3],
            boxes[..., 3:6].log(),
            heading_code(boxes[..., 6:]),
            away,
        ]
        features = pick(cells.features.flatten(1, 3), source)
        facts, boxes, features = (pick(x, owner) for x in (torch.cat(columns, -1), boxes, features))
        to_centre, score = boxes[..., :2] - places, facts[..., :1]
        closeness = torch.exp(-to_centre.square().sum(-1, keepdim=True) / (2 * self.grid.cell**2))
        near, inside = (_cover(places, boxes, margin)[..., None] for margin in (_MARGIN, 0))
        here = torch.cat([to_centre.clamp(-4, 4), closeness, score * closeness, inside, score * inside], -1)
        # The facts are as strong as the many features beside them, since the heads must recover them exactly.
        described = self.box_embedding(
            torch.cat([features, 4 * torch.cat([facts, here], -1).to(features)], -1)
        )
        return described * (near * (score / _FADE).clamp(max=1)).to(described.dtype)

    def _ground(self, cells: CameraTokens, chance: Tensor) -> Tensor:
        """What the cameras show where each grid cell meets the ground, unless an object hides it."""
        maps = self.ground_embedding(cells.features) * (1 - chance[..., None])
        pixels, seen = cells.calibration.project(F.pad(self.grid.centres(maps.device), (0, 1)))
        pixels = pixels.where(seen[..., None], -cells.stride)  # a cell outside the image
        read = read_pixels(cells.without_padding(maps), pixels, cells.stride)
        return (read.sum(1) / seen.sum(1)[..., None].clamp(min=1)).to(cells.features.dtype)


def _cover(places: Tensor, boxes: Tensor, margin: float) -> Tensor:
    """1 at a box's centre and deep inside it, a half on its outline when that is moved out by `margin`."""
    along, across = in_box_axes(places - boxes[..., :2], boxes)
    outside = (along.abs() - boxes[..., 3] / 2).maximum(across.abs() - boxes[..., 4] / 2)
    return (0.5 - (outside - margin) / (1 + 2 * margin)).clamp(0, 1)
