"""How much work the encoder may skip."""

from dataclasses import dataclass
from numbers import Integral, Real

from ...errors import InputError
from ...internals import as_constant
from ..spec import ViTSpec

_USUAL_PATCHES = 1824  # of a 448 x 798 image


@dataclass(frozen=True)
class Speed:
    """docs/reference/performance.md describes the methods."""

    tokens: float = 1.0  # what merging leaves: a share, or above 1 a count for each sample
    merge_at: tuple[float, ...] = (0.25, 0.5)  # shares of the depth
    keys: tuple[float, ...] = ()  # of sparse attention in each quarter of the depth; see plan_tiles
    int8: bool = False
    taper: float = 0.0  # a large image is more redundant: see `for_image`
    bfloat16: bool = False  # torch multiplies in it where the device can
    cpu_bfloat16: bool = False  # likewise, but only in inference on a CPU, and in place of int8

    @property
    def keeps_grid(self) -> bool:
        """Whether at most the precision differs from the exact model's, so that no image affects another."""
        return self.tokens == 1 and not (self.keys or self.taper)

    def for_image(self, patches: int, bfloat16_cpu: bool = False) -> "Speed":
        """The setting for images of `patches` each. Past 448 x 798, tokens and keys fall with size."""
        if not self.taper:
            return self
        share = min(_USUAL_PATCHES / patches, 1) ** as_constant(self.taper)
        tokens, keys = self.tokens * share, tuple([k * share**0.6 for k in self.keys])
        if (
            bfloat16_cpu and patches <= 2 * _USUAL_PATCHES
        ):  # dense attention is as quick, so merge more instead
            tokens, keys = tokens * (0.8 if patches >= _USUAL_PATCHES else 1), ()
        return Speed(tokens, self.merge_at, keys, self.int8, bfloat16=self.bfloat16)

    def shares(self, patches: int, depth: int) -> dict[int, float]:
        """The share of a sample's `patches` that is left from each merging block on."""
        last = as_constant(self.tokens / patches if self.tokens > 1 else self.tokens)
        steps = len(self.merge_at) if last < 1 else 0
        return {
            int(as_constant(self.merge_at[step]) * depth): last ** ((step + 1) / steps)
            for step in range(steps)
        }


EXACT = Speed()
AUTO = Speed(cpu_bfloat16=True)
NEAR = Speed(bfloat16=True)
# The second quarter suffers most from sparse attention, and the first half from merging.
FAST = Speed(tokens=0.5, merge_at=(0.5, 0.75), keys=(7, 20, 12, 10), int8=True, taper=0.25, cpu_bfloat16=True)
NAMED_SPEEDS = {"exact": EXACT, "auto": AUTO, "near": NEAR, "fast": FAST}


def bound_to_grid(spec: ViTSpec) -> str:
    """The field of the spec, if any, for which the blocks need every token in its place."""
    return spec.grid_bound or ("positions_at" if spec.positions_at != "input" else "")


def parse_speed(value: str | float | Speed, spec: ViTSpec) -> Speed:
    if isinstance(value, Speed):
        speed = value
    elif isinstance(value, str) and value in NAMED_SPEEDS:
        speed = NAMED_SPEEDS[value]
    elif (
        isinstance(value, Real)
        and value is not True
        and value > 0
        and (value <= 1 or isinstance(value, Integral))
    ):
        speed = Speed(tokens=float(value))
    else:
        raise InputError(
            "speed must be 'exact', 'auto', 'near', 'fast', the share of tokens to keep, such as 0.5, "
            f"or a whole number of tokens for each sample, not {value!r}."
        )
    if not speed.keeps_grid and (bound := bound_to_grid(spec)):
        raise InputError(
            f"speed={value!r} takes tokens off their grid, which {bound} needs. Drop one of the two."
        )
    return speed
