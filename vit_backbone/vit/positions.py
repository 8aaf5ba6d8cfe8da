"""Position embeddings for a patch grid of any shape."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .dense import is_capturing
from .spec import ViTSpec

Grid = tuple[int, int]


def _resize_matrix(old: int, new: int, method: str) -> Tensor:
    """The [new, old] matrix of a bicubic resize along one axis.

    Resizing by matrices is exact, and unlike bicubic interpolation its CUDA backward is deterministic.
    """
    # The spare axis changes size because torch copies its input when neither axis does.
    basis = torch.eye(old, dtype=torch.float32, device="cpu").view(1, old, old, 1).expand(-1, -1, -1, 2)
    if method == "offset":  # the original DINOv2 code
        resized = F.interpolate(basis, scale_factor=((new + 0.1) / old, 2.0), mode="bicubic")
    else:
        resized = F.interpolate(basis, size=(new, 4), mode="bicubic", antialias=method == "antialias")
    return resized[0, :, :, 0].T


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
        if grid != table.shape[:2]:
            rows, columns = (
                _resize_matrix(int(old), int(new), self.method).to(table.device)
                for old, new in zip(table.shape, grid)
            )
            with torch.autocast(table.device.type, enabled=False):
                table = columns @ torch.einsum("Hh,hwc->Hwc", rows, table.float())
        return table.flatten(0, 1).to(self.table.dtype)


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
