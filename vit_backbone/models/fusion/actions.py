"""Trajectories as discrete tokens, and back."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...errors import InputError


class ActionTokenizer(nn.Module):
    """Each value of a trajectory [..., steps, D] becomes one of `bins` ids, evenly over `low` to `high`.

    The ranges are in the state dict, and stay in float32 when the model is cast.

    Args:
        dim: The width of an id's embedding.
        bins: How many ids each axis has.
        low: The smallest value of each of the D axes.
        high: The largest.
    """

    range_bits: Tensor

    def __init__(
        self,
        dim: int = 32,
        bins: int = 256,
        low: Sequence[float] = (-10.0, -30.0),
        high: Sequence[float] = (110.0, 30.0),
    ) -> None:
        super().__init__()
        if bins < 2 or len(low) != len(high) or not all(-1e30 < a < b < 1e30 for a, b in zip(low, high)):
            raise InputError(f"Actions need 2 or more bins, and each low below its high, not {low}, {high}.")
        self.bins = bins
        self.register_buffer("range_bits", torch.tensor([low, high], dtype=torch.float32).view(torch.int32))
        self.embedding = nn.Embedding(len(low) * bins, dim)

    @classmethod
    def fit(
        cls, trajectories: Tensor, dim: int = 32, bins: int = 256, tail: float = 0.0
    ) -> "ActionTokenizer":
        """Ranges from data. `tail=0.01` spans the 1st to the 99th percentile, as OpenVLA does."""
        if trajectories.ndim < 2 or not trajectories.numel() or not trajectories.isfinite().all():
            raise InputError(
                f"fit takes finite trajectories [..., steps, D], not {list(trajectories.shape)}."
            )
        if not 0 <= tail < 0.5:
            raise InputError(f"tail is the share that is left out at each end, 0 to under 0.5, not {tail}.")
        ordered = trajectories.flatten(0, -2).float().sort(0).values
        skipped = int(tail * len(ordered))
        low, high = ordered[skipped].tolist(), ordered[-1 - skipped].tolist()
        for axis, (least, most) in enumerate(zip(low, high)):
            if least == most:
                raise InputError(
                    f"Axis {axis} of the trajectories never varies from {least:g}"
                    f"{' between its tails' if skipped else ''}, so it has no range. Leave that axis out, "
                    "or give ActionTokenizer its low and high."
                )
        return cls(dim, bins, low, high)

    @property
    def ranges(self) -> Tensor:
        """[2, D]: low and high."""
        return self.range_bits.view(torch.float32)

    @property
    def axes(self) -> int:
        return self.ranges.shape[1]

    @property
    def error_bound(self) -> Tensor:
        """[D]: the most that a value inside the range changes on a round trip, which is half a bin."""
        return self.ranges.diff(dim=0)[0] / self.bins / 2

    def encode(self, trajectories: Tensor, *, clip: bool = False) -> Tensor:
        """Ids [..., steps * D] in 0..bins-1. A value outside its range is an error, unless `clip`."""
        low, high = self.ranges
        if trajectories.ndim < 2 or trajectories.shape[-1] != len(low):
            raise InputError(f"Actions must be [..., steps, {len(low)}], not {list(trajectories.shape)}.")
        values = trajectories.to(low)
        bad = values.isnan() if clip else ~((values >= low) & (values <= high))
        if bad.any():
            axis = int(bad.nonzero()[0, -1])
            raise InputError(
                f"The action value {float(values[bad][0]):g} is outside {low[axis]:g}..{high[axis]:g}, the "
                f"range of axis {axis}. Widen the range, or pass clip=True for finite values."
            )
        return ((values - low) / (2 * self.error_bound)).clamp(0, self.bins - 1).long().flatten(-2)

    def decode(self, ids: Tensor) -> Tensor:
        """Undoes `encode`: each id becomes the middle of its bin."""
        low = self.ranges[0]
        if ids.is_floating_point() or ids.shape[-1] % len(low) or ((ids < 0) | (ids >= self.bins)).any():
            raise InputError(f"Action ids must be integers in 0..{self.bins - 1}, {len(low)} for each step.")
        return low + (2 * ids.to(low).unflatten(-1, (-1, len(low))) + 1) * self.error_bound

    def embed(self, ids: Tensor) -> Tensor:
        """Ids [..., n] to tokens [..., n, dim]. The last step may be unfinished, as while generating."""
        return self.embedding(self.to_rows(ids))

    def to_rows(self, ids: Tensor) -> Tensor:
        """Ids [..., n], which count within their axis, to rows of `embedding`, which holds all axes."""
        return ids + self._first_rows(ids)

    def from_rows(self, rows: Tensor) -> Tensor:
        """Undoes `to_rows`, as for the choices of an output layer with a score for each row."""
        ids = rows - self._first_rows(rows)
        if ((ids < 0) | (ids >= self.bins)).any():
            raise InputError(
                f"A row belongs to another axis than its place. The {self.axes} axes take turns, and each "
                f"has {self.bins} rows: limit each choice to its own."
            )
        return ids

    def _first_rows(self, like: Tensor) -> Tensor:
        return torch.arange(like.shape[-1], device=like.device) % self.axes * self.bins

    def forward(self, trajectories: Tensor, *, clip: bool = False) -> Tensor:
        return self.embed(self.encode(trajectories, clip=clip))
