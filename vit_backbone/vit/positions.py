"""Position embeddings for a patch grid of any shape.

Each takes the `grid` of a batch. For a padded batch it also takes `image_grids` [batch, 2], stretches the
positions over each image's own patches, and returns a leading batch axis.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..tensors import full_precision, is_capturing
from .spec import Grid, ViTSpec


class _Axis(NamedTuple):
    """The rows, or the columns, of a grid. Tensors, so that a captured graph serves every size."""

    centres: Tensor  # [(batch,) cells, 1]: 0.5, 1.5 and so on. Padding repeats the image's nearest cell.
    length: Tensor  # [(batch, 1,) 1]: the cells that the image fills


def _axes(grid: Grid, image_grids: Tensor | None, device: torch.device, centred: bool = False) -> list[_Axis]:
    """With `centred`, the padding is on both sides of an image."""
    axes = []
    for index, cells in enumerate(grid):
        centres = torch.arange(cells, device=device).float()[:, None] + 0.5
        length = centres.amax(0) + 0.5
        if image_grids is not None:
            whole, length = length, image_grids[:, index, None, None].float()
            centres = centres - (whole - length) / 2 if centred else centres
            centres = torch.minimum(centres.clamp(min=0.5), length - 0.5)
        axes.append(_Axis(centres, length))
    return axes


def _cubic(distance: Tensor, a: float) -> Tensor:
    x = distance.abs()
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return torch.where(x < 1, near, far * (x < 2))


def _bucket_matrix(old: int, axis: _Axis) -> Tensor:
    """Each cell takes the one entry in whose share of the side it starts, as in Idefics3.

    A start can lie on an edge, where rounding decides. So both are computed as transformers computes them.
    """
    starts = (axis.centres - 0.5) * (1 / axis.length)
    edges = torch.arange(1 / old, 1, 1 / old, device=starts.device)
    return ((starts >= edges).sum(-1, keepdim=True) == torch.arange(old, device=starts.device)).float()


def _resize_matrix(old: int, axis: _Axis, method: str) -> Tensor:
    """The [(batch,) cells, old] matrix of a resize along one axis: by bucket, or else torch's bicubic one.

    Unlike `interpolate`, it exports to ONNX at any size, and its CUDA backward is deterministic.
    """
    if method == "bucket":
        return _bucket_matrix(old, axis)
    scale = old / (axis.length + (0.1 if method == "offset" else 0))  # "offset" is the original DINOv2's
    sources, cells = axis.centres * scale - 0.5, torch.arange(old, device=scale.device)
    if method == "antialias":
        weights = _cubic((cells - sources) / scale.clamp(min=1), -0.5)
        return weights / weights.sum(-1, keepdim=True)
    taps = torch.arange(-2, old + 2, device=scale.device)
    return _cubic(taps - sources, -0.75) @ (taps.clamp(0, old - 1)[:, None] == cells).float()


class LearnedPositions(nn.Module):
    """A trainable [rows, columns, width] table, resized to the grid of each input."""

    def __init__(self, spec: ViTSpec) -> None:
        super().__init__()
        self.method = spec.position_resize
        self.table = nn.Parameter(nn.init.trunc_normal_(torch.empty(*spec.grid, spec.width), std=0.02))

    def forward(self, grid: Grid, image_grids: Tensor | None = None, centred: bool = False) -> Tensor:
        """[(batch,) rows * columns, width]."""
        table: Tensor = self.table
        if image_grids is None and not is_capturing() and grid == table.shape[:2]:
            return table.flatten(0, 1)
        with full_precision(table.device):
            axes = _axes(grid, image_grids, table.device, centred)
            rows, columns = (
                _resize_matrix(int(old), axis, self.method) for old, axis in zip(table.shape, axes)
            )
            if self.method == "offset":  # only this one changes a table that is the right size already
                same = (axes[0].length == table.shape[0]) & (axes[1].length == table.shape[1])
                rows, columns = (torch.where(same, matrix.round(), matrix) for matrix in (rows, columns))
            table = columns[..., None, :, :] @ (rows @ table.float().flatten(1)).unflatten(
                -1, table.shape[1:]
            )
        return table.flatten(-3, -2).to(self.table.dtype)


class AxisPositions(nn.Module):
    """A trainable table for each axis: the first half of the channels says the column, the second the row."""

    def __init__(self, spec: ViTSpec) -> None:
        super().__init__()
        self.method = spec.position_resize
        self.rows, self.columns = (
            nn.Parameter(0.02 * torch.randn(side, spec.width // 2)) for side in spec.grid
        )

    def forward(self, grid: Grid, image_grids: Tensor | None = None) -> Tensor:
        with full_precision(self.rows.device):
            rows, columns = (
                _resize_matrix(len(table), axis, self.method) @ table.float()
                for table, axis in zip((self.rows, self.columns), _axes(grid, image_grids, self.rows.device))
            )
        return _side_by_side(rows, columns)


class SinCosPositions(nn.Module):
    """Fixed waves along each axis. Any grid spans the same range as the spec's, as a resized table would."""

    def __init__(self, spec: ViTSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("anchor", torch.zeros(0, device="cpu"), persistent=False)  # follows the device

    def forward(self, grid: Grid, image_grids: Tensor | None = None) -> Tensor:
        quarter, device = self.spec.width // 4, self.get_buffer("anchor").device
        frequencies = 10_000.0 ** (-torch.arange(quarter, device=device) / quarter)
        halves = []
        for old, (centres, length) in zip(self.spec.grid, _axes(grid, image_grids, device)):
            angles = (centres * old / length - 0.5) * frequencies
            halves.append(torch.cat([angles.sin(), angles.cos()], -1))
        return _side_by_side(*halves)


def _on_grid(rows: Tensor, columns: Tensor) -> list[Tensor]:
    """Vectors for each row and for each column, both repeated to [(batch,) rows * columns, width]."""
    return [x.flatten(-3, -2) for x in torch.broadcast_tensors(rows[..., None, :], columns[..., None, :, :])]


def _side_by_side(rows: Tensor, columns: Tensor) -> Tensor:
    return torch.cat(_on_grid(rows, columns)[::-1], -1)


class RelativeBias(nn.Module):
    """A trainable attention bias for each head and each step between two patches."""

    def __init__(self, spec: ViTSpec) -> None:
        super().__init__()
        self.steps = LearnedPositions(
            spec.changed(width=spec.heads, grid=tuple(2 * n - 1 for n in spec.grid))
        )

    def forward(self, grid: Grid, image_grids: Tensor | None = None) -> Tensor:
        """[batch or 1, heads, 2 rows - 1, 2 columns - 1], with the step of zero in the middle."""
        span = (2 * grid[0] - 1, 2 * grid[1] - 1)
        steps = self.steps(span)[None] if image_grids is None else self.steps(span, 2 * image_grids - 1, True)
        return steps.transpose(1, 2).unflatten(2, span)


def build_positions(spec: ViTSpec) -> nn.Module | None:
    kinds = {
        "learned": LearnedPositions,
        "learned_2d": AxisPositions,
        "sincos": SinCosPositions,
        "relative": RelativeBias,
    }
    return kinds[spec.positions](spec) if spec.positions in kinds else None


def rotary_angles(
    spec: ViTSpec, grid: Grid, image_grids: Tensor | None, device: torch.device
) -> tuple[Tensor, Tensor] | None:
    """Cosines and sines [batch or 1, tokens, head width / 2], or None for a model without rotations."""
    if spec.positions != "rotary" and not spec.rotary_span:
        return None
    quarter, axes = spec.width // spec.heads // 4, _axes(grid, image_grids, device)
    frequencies = spec.rotary_base ** (-torch.arange(quarter, device=device) / quarter)
    if spec.rotary_span:  # EVA-02: patch corners in 0..span, in radians
        rows, columns = ((centres - 0.5) / length * spec.rotary_span for centres, length in axes)
    else:  # DINOv3: patch centres in -1..1, in turns
        rows, columns = (centres / length * 2 - 1 for centres, length in axes)
        frequencies = 2 * math.pi * frequencies
    angles = torch.cat(_on_grid(rows * frequencies, columns * frequencies), -1)
    angles = F.pad(angles, (0, 0, spec.prefix_length, 0))  # the prefix is not turned
    angles = angles[None] if image_grids is None else angles
    return angles.cos(), angles.sin()


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn queries or keys [batch, heads, tokens, head width]."""
    (first, second), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)
