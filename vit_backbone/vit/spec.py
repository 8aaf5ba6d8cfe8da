"""A ViT's architecture, as data."""

from dataclasses import dataclass, fields, replace
from typing import Any

from .. import limits
from ..errors import InputError

RGB = tuple[float, ...]
Grid = tuple[int, int]  # rows and columns
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

# width, depth, heads
SIZES = {
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
}
_CHOICES = {
    "positions": ("learned", "learned_2d", "sincos", "relative", "rotary", "none"),
    "positions_at": ("input", "blocks", "shared"),
    "stem": ("patch", "resnet18", "resnet50"),
    "position_resize": ("bicubic", "antialias", "offset", "bucket"),
    "activation": ("gelu", "gelu_tanh", "quick_gelu", "swiglu"),
    "pool": ("cls", "mean"),
}
_MINIMA = {
    **dict.fromkeys(("width", "depth", "heads", "mlp_width", "patch"), 1),
    **dict.fromkeys(("registers", "window", "rotary_span"), 0),
}


@dataclass(frozen=True)
class ViTSpec:
    """Everything about a ViT but its weights. docs/reference/encoder.md says more about the variants.

    Args:
        width: Of a token.
        depth: How many blocks there are.
        heads: Attention heads; they must divide `width`.
        mlp_width: Of the MLP's middle.
        patch: Pixels a side.
        grid: The rows and columns of the stored position table.
        cls_token: Whether there is one.
        registers: How many tokens follow it that belong to no patch.
        pool: What `pooled` is: "cls" or "mean".
        positions: "learned", "learned_2d", "sincos", "relative", "rotary" or "none".
        position_resize: How a table fits another grid: "bicubic", "antialias", "offset" or "bucket".
        rotary_base: Of the frequencies of rotary positions.
        activation: "gelu", "gelu_tanh", "quick_gelu" or "swiglu".
        layer_scale: Scale each residual branch by a learned vector.
        input_norm: Put a norm before the first block.
        eps: Of every LayerNorm.
        window: An attention window's side in patches; 0 is global attention.
        global_blocks: The blocks that ignore `window` and `axial`.
        drop_path: The last block's rate, rising from 0 at the first.
        mean: Of the RGB input, in 0..1.
        std: Likewise.
        positions_at: "input", "blocks" for a table in each, or "shared" for one table added at each.
        axial: Even blocks attend along rows, and odd ones along columns.
        stem: "patch", or "resnet18" or "resnet50" for a hybrid.
        rotary_span: Above 0, adds EVA-02's rotations, for which every side counts as this many patches.
        attention_norm: Put a norm before attention's output layer.
        mlp_norm: Put a norm before the MLP's output layer.
        norm_after_pool: Apply the final norm to `pooled`, and not to the tokens.
    """

    width: int = 384
    depth: int = 12
    heads: int = 6
    mlp_width: int = 1536
    patch: int = 16
    grid: tuple[int, int] = (14, 14)
    cls_token: bool = True
    registers: int = 0
    pool: str = "cls"
    positions: str = "learned"
    position_resize: str = "bicubic"
    rotary_base: float = 100.0
    activation: str = "gelu"
    layer_scale: bool = False
    input_norm: bool = False
    eps: float = 1e-6
    window: int = 0
    global_blocks: tuple[int, ...] = ()
    drop_path: float = 0.0
    mean: RGB = IMAGENET_MEAN
    std: RGB = IMAGENET_STD
    positions_at: str = "input"
    axial: bool = False
    stem: str = "patch"
    rotary_span: int = 0
    attention_norm: bool = False
    mlp_norm: bool = False
    norm_after_pool: bool = False

    def __post_init__(self) -> None:
        for name in ("grid", "global_blocks", "mean", "std"):
            value = getattr(self, name)
            _require(isinstance(value, list | tuple), f"{name} must be a tuple, not {value!r}")
            object.__setattr__(self, name, tuple(value))
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            _require(value in choices, f"{name} must be one of {choices}, not {value!r}")
        for name, least in _MINIMA.items():
            value = getattr(self, name)
            _require(type(value) is int and value >= least, f"{name} must be an int >= {least}: {value!r}")
        for name, most in limits.SPEC.items():
            limits.check_limit(getattr(self, name), most, f"ViT spec: {name}", "Check the value.")
        _require(self.width % self.heads == 0, f"heads ({self.heads}) must divide width ({self.width})")
        _require(
            not (self.positions == "rotary" or self.rotary_span) or self.width // self.heads % 4 == 0,
            "rotary positions need width / heads to be a multiple of 4",
        )
        _require(
            not (self.positions == "rotary" and self.rotary_span),
            "positions='rotary' and rotary_span are two kinds of rotation, so choose one",
        )
        _require(
            self.positions not in ("learned_2d", "sincos") or self.width % 4 == 0,
            f"{self.positions} positions need width to be a multiple of 4",
        )
        _require(
            self.positions not in ("rotary", "none") or self.positions_at == "input",
            f"{self.positions} positions are not added anywhere, so leave positions_at out",
        )
        _require(not (self.axial and self.window), "choose either axial or window")
        _require(
            self.stem == "patch" or self.patch in (4, 8, 16, 32),
            f"with a ResNet stem, patch is its stride: 4, 8, 16 or 32, not {self.patch}",
        )
        _require(len(self.grid) == 2 and min(self.grid) > 0, f"grid must be (rows, columns): {self.grid}")
        _require(0 <= self.drop_path < 1, f"drop_path must be in [0, 1), not {self.drop_path}")
        _require(
            all(0 <= block < self.depth for block in self.global_blocks),
            f"global_blocks must be in 0..{self.depth - 1}, not {self.global_blocks}",
        )
        _require(
            len(self.mean) == len(self.std) == 3 and min(self.std) > 0 and max(self.mean + self.std) <= 1,
            f"mean and std must be three RGB values in 0..1, not {self.mean} and {self.std}",
        )
        if not self.cls_token:
            object.__setattr__(self, "pool", "mean")

    @classmethod
    def of_size(cls, size: str, **changes: Any) -> "ViTSpec":
        """A standard size: tiny, small, base, large or huge (or its first letter)."""
        names = [name for name in SIZES if str(size).lower() in (name, name[0])]
        _require(bool(names), f"size must be one of {', '.join(SIZES)}, not {size!r}")
        width, depth, heads = SIZES[names[0]]
        return cls(width, depth, heads, 4 * width).changed(**changes)

    def changed(self, **changes: Any) -> "ViTSpec":
        known = [field.name for field in fields(self)]
        unknown = sorted(set(changes) - set(known))
        _require(not unknown, f"no field is called {', '.join(unknown)}; the fields are {', '.join(known)}")
        return replace(self, **changes)

    @property
    def prefix_length(self) -> int:
        """How many tokens come before the patches: CLS, then registers."""
        return int(self.cls_token) + self.registers

    @property
    def quarter_ends(self) -> tuple[int, ...]:
        """The last block of each quarter of the depth."""
        return tuple(sorted({max(self.depth * quarter // 4 - 1, 0) for quarter in (1, 2, 3, 4)}))

    @property
    def positions_in_blocks(self) -> bool:
        """Whether each block has position weights of its own."""
        return self.positions_at == "blocks" or (self.positions, self.positions_at) == ("relative", "input")

    @property
    def grid_bound(self) -> str:
        """The setting, if any, under which attention depends on the grid's shape."""
        settings = {
            "window": self.window,
            "axial": self.axial,
            "positions='relative'": self.positions == "relative",
        }
        return next((name for name, used in settings.items() if used), "")

    def window_of(self, block: int) -> tuple[int, int]:
        """The rows and columns that a block's attention spans. 0 is all of them."""
        if self.axial and block not in self.global_blocks:
            return (0, 1) if block % 2 else (1, 0)
        return (0, 0) if block in (self.global_blocks or self.quarter_ends) else (self.window, self.window)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(f"ViT spec: {message}.")
