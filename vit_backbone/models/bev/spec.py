"""A BEV model's architecture, as data."""

from dataclasses import dataclass

from ...errors import InputError
from .grid import BEVGrid

_CHOICES = {"view": ("cross_attention", "lift_splat", "objects"), "head": ("centre", "query")}


@dataclass(frozen=True)
class BEVSpec:
    """docs/reference/bev-models.md describes each field."""

    classes: tuple[str, ...]
    image_size: tuple[int, int] = (448, 1120)
    cameras: tuple[str, ...] = ()
    token_dim: int = 256
    dim: int = 256
    reach: float = 51.2
    cell: float = 0.8
    heights: tuple[float, float] = (-1.0, 3.0)
    depth_bins: int = 80
    view: str = "cross_attention"
    layers: int = 3
    heads: int = 8
    points: int = 2
    depth_guided: bool = True
    temporal: bool = False
    head: str = "centre"
    queries: int = 900
    segmentation: bool = False
    x_range: tuple[float, float] | None = None
    y_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        for name in ("classes", "image_size", "cameras", "heights"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        for name in ("x_range", "y_range"):
            if isinstance(getattr(self, name), list):
                object.__setattr__(self, name, tuple(getattr(self, name)))
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {choices}, not {getattr(self, name)!r}.")
        if self.temporal and self.view == "lift_splat":
            raise InputError("temporal=True needs view='cross_attention' or 'objects'.")
        if self.view == "objects" and (self.segmentation or self.head != "centre"):
            raise InputError("view='objects' has its own head. Leave out the keys head and segmentation.")
        if self.dim % 8:
            raise InputError(f"dim must be a multiple of 8, not {self.dim}.")

    @property
    def grid(self) -> BEVGrid:
        return BEVGrid(self.reach, self.cell, self.heights, self.x_range, self.y_range)
