"""Position embeddings for a patch grid of any shape."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .dense import full_precision, is_capturing
from .layout import Grid
from .spec import ViTSpec


def _cubic(distance: Tensor, a: float) -> Tensor:
    x = distance.abs()
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return torch.where(x < 1, near, far * (x < 2))


def _resize_matrix(old: int, new: int, method: str, device: torch.device) -> Tensor:
    """The [new, old] matrix of torch's bicubic resize along one axis.

    Unlike `interpolate`, it exports to ONNX at any size, and its CUDA backward is deterministic.
    """
    targets = torch.arange(new, device=device).float()[:, None] + 0.5
    scale = old / (
        targets.amax(0) + (0.6 if method == "offset" else 0.5)
    )  # "offset" is the original DINOv2's
    sources, cells = targets * scale - 0.5, torch.arange(old, device=device)
    if method == "antialias":
        weights = _cubic((cells - sources) / scale.clamp(min=1), -0.5)
        return weights / weights.sum(1, keepdim=True)
    taps = torch.arange(-2, old + 2, device=device)
    return _cubic(taps - sources, -0.75) @ (taps.clamp(0, old - 1)[:, None] == cells).float()


class LearnedPositions(nn.Module):
    """A trainable [rows, columns, width] table, resized to the grid of each input."""

    def __init__(self, spec: ViTSpec) -> None:
        super().__init__()
        self.method = spec.position_resize
        self.table = nn.Parameter(nn.init.trunc_normal_(torch.empty(*spec.grid, spec.width), std=0.02))
        self._cache: tuple[tuple, Tensor] | None = None

    def forward(self, grid: Grid) -> Tensor:
        table = self.table
        learning = table.requires_grad and torch.is_grad_enabled()
        if is_capturing() or self.training or learning or table.is_inference():
            if self._cache is not None and not is_capturing():
                self._cache = None  # a fused optimiser's step, which may follow, does not show in the key
            return self._resized(grid)
        key = (grid, table._version, table.data_ptr(), table.dtype, table.device)
        cache = self._cache
        if cache is None or cache[0] != key:
            cache = self._cache = (key, self._resized(grid).detach())
        return cache[1]

    def train(self, mode: bool = True) -> "LearnedPositions":
        self._cache = None  # weight averaging swaps `.data`, which the key cannot see, and then calls eval()
        return super().train(mode)

    def _resized(self, grid: Grid) -> Tensor:
        table: Tensor = self.table
        if is_capturing() or grid != table.shape[:2]:  # a captured graph must serve every size
            with full_precision(table.device):
                rows, columns = (
                    _resize_matrix(int(old), new, self.method, table.device)
                    for old, new in zip(table.shape, grid)
                )
                if self.method == "offset":  # only this one changes a table that is the right size already
                    same = (_count(rows) == table.shape[0]) & (_count(columns) == table.shape[1])
                    rows, columns = (torch.where(same, m.round(), m) for m in (rows, columns))
                table = columns @ (rows @ table.float().flatten(1)).unflatten(1, table.shape[1:])
        return table.flatten(0, 1).to(self.table.dtype)


def _count(matrix: Tensor) -> Tensor:
    return torch.ones_like(matrix[:, 0]).sum()


class AxisPositions(nn.Module):
    """A trainable table for each axis: the first half of the channels says the column, the second the row."""

    def __init__(self, spec: ViTSpec) -> None:
        super().__init__()
        self.method = spec.position_resize
        self.rows, self.columns = (
            nn.Parameter(0.02 * torch.randn(side, spec.width // 2)) for side in spec.grid
        )

    def forward(self, grid: Grid) -> Tensor:
        with full_precision(self.rows.device):
            rows, columns = (
                _resize_matrix(len(table), new, self.method, table.device) @ table.float()
                for table, new in zip((self.rows, self.columns), grid)
            )
        return _side_by_side(rows, columns)


class SinCosPositions(nn.Module):
    """Fixed waves along each axis. Any grid spans the same range as the spec's, as a resized table would."""

    def __init__(self, spec: ViTSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("anchor", torch.zeros(0, device="cpu"), persistent=False)  # follows the device

    def forward(self, grid: Grid) -> Tensor:
        quarter, device = self.spec.width // 4, self.get_buffer("anchor").device
        frequencies = 10_000.0 ** (-torch.arange(quarter, device=device) / quarter)
        halves = []
        for old, new in zip(self.spec.grid, grid):
            centres = torch.arange(new, device=device)[:, None] + 0.5
            angles = (centres * old / (centres.amax(0) + 0.5) - 0.5) * frequencies
            halves.append(torch.cat([angles.sin(), angles.cos()], 1))
        return _side_by_side(*halves)


def _side_by_side(rows: Tensor, columns: Tensor) -> Tensor:
    return torch.cat(torch.broadcast_tensors(columns[None], rows[:, None]), 2).flatten(0, 1)


class RelativeBias(nn.Module):
    """A trainable attention bias for each head and each step between two patches."""

    def __init__(self, spec: ViTSpec) -> None:
        super().__init__()
        self.steps = LearnedPositions(
            spec.changed(width=spec.heads, grid=tuple(2 * n - 1 for n in spec.grid))
        )

    def forward(self, grid: Grid) -> Tensor:
        span = (2 * grid[0] - 1, 2 * grid[1] - 1)
        return self.steps(span).T.unflatten(1, span)


def build_positions(spec: ViTSpec) -> nn.Module | None:
    kinds = {
        "learned": LearnedPositions,
        "learned_2d": AxisPositions,
        "sincos": SinCosPositions,
        "relative": RelativeBias,
    }
    return kinds[spec.positions](spec) if spec.positions in kinds else None


def rotary_angles(spec: ViTSpec, grid: Grid, device: torch.device) -> tuple[Tensor, Tensor]:
    """Cosines and sines, [tokens, head width / 2], from patch centres in -1..1. The prefix is not turned."""
    quarter = spec.width // spec.heads // 4
    frequencies = 2 * math.pi * spec.rotary_base ** (-torch.arange(quarter, device=device) / quarter)
    axes = [(torch.arange(n, device=device) + 0.5) / n * 2 - 1 for n in grid]
    centres = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1).flatten(0, 1)
    angles = F.pad((centres[..., None] * frequencies).flatten(1), (0, 0, spec.prefix_length, 0))
    return angles.cos(), angles.sin()


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)
