"""The tokens of a batch of camera rigs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import InputError
from ...geometry.cameras import Cameras
from ...tensors import upload
from ...vit.images import region_mask

Grids = tuple[tuple[tuple[int, int], ...], ...]  # rows and columns, for each sample and camera
_NEEDS_CALIBRATION = (
    "A view transform needs calibration. Give the encoder a rig, or intrinsics and ego_from_camera."
)


@dataclass(frozen=True)
class CameraTokens:
    """A batch's tokens from all cameras, with their calibration.

    Each camera's map lies in the top left of its slot of `features`, and the rest of the slot is zero.
    """

    features: Tensor  # [batch, cameras, rows, columns, dim]
    grids: Grids  # each map's rows and columns, or (0, 0) if masked. As plain numbers, they wait for no GPU.
    stride: int  # pixels a token
    cameras: Cameras | None = None  # the calibration, if the encoder was given any
    query: Tensor | None = None  # [batch, dim], pooled over all cameras

    @property
    def maps(self) -> list[list[Tensor]]:
        """[rows, columns, dim] for each sample and each camera that is not masked."""
        return [
            [slot[:rows, :columns] for slot, (rows, columns) in zip(slots, grids) if rows]
            for slots, grids in zip(self.features, self.grids)
        ]

    @property
    def lengths(self) -> list[int]:
        """How many tokens each sample has."""
        return [sum(rows * columns for rows, columns in grids) for grids in self.grids]

    @property
    def tokens(self) -> Tensor:
        """[batch, L, dim]: camera after camera, row-major, padded at the end."""
        tokens = self.features.flatten(1, 3)
        if not self.is_padded:
            return tokens
        order = (~self.real).flatten(1).to(torch.uint8).argsort(dim=1, stable=True)[:, : max(self.lengths)]
        return tokens.gather(1, order[..., None].expand(-1, -1, tokens.shape[2]))

    @property
    def mask(self) -> Tensor:
        """[batch, L], True for the real ones of `tokens`."""
        return upload(
            torch.arange(max(self.lengths)) < torch.tensor(self.lengths)[:, None], self.features.device
        )

    @cached_property
    def real(self) -> Tensor:
        """[batch, cameras, rows, columns], True for the real tokens of `features`."""
        return region_mask(
            upload(self.grids, self.features.device), (self.features.shape[2], self.features.shape[3])
        )

    @property
    def is_padded(self) -> bool:
        return any(grid != self.features.shape[2:4] for grids in self.grids for grid in grids)

    def without_padding(self, x: Tensor) -> Tensor:
        """Maps [batch, cameras, rows, columns, any width] with zeros where `features` has no token."""
        return x.masked_fill(~self.real[..., None], 0) if self.is_padded else x

    @property
    def calibration(self) -> Cameras:
        """`cameras`, or an error if the encoder was given none."""
        if self.cameras is None:
            raise InputError(_NEEDS_CALIBRATION)
        return self.cameras

    def rays(self) -> Tensor:
        """[batch, cameras, rows, columns, 3]: the unit ray through each token's middle, in the ego frame."""
        shape, device = self.features.shape[2:4], self.features.device
        rows, columns = ((torch.arange(n, device=device) + 0.5) * self.stride - 0.5 for n in shape)
        pixels = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
        return self.calibration.rays(pixels.flatten(0, 1)).unflatten(2, shape)


def into_slots(batches: Sequence[Tensor], grids: Grids, slots: list[int] | None = None) -> Tensor:
    """Batches of maps [count, rows, columns, dim] to [batch, cameras, rows, columns, dim], padded with zeros.

    `slots` gives each map's place, counted through all samples. By default they fill the cameras in order.
    """
    flat = [grid for sample in grids for grid in sample]
    rows, columns = map(max, zip(*flat))
    padded = [
        x
        if x.shape[1:3] == (rows, columns)
        else F.pad(x, (0, 0, 0, columns - x.shape[2], 0, rows - x.shape[1]))
        for x in batches
    ]
    maps = padded[0] if len(padded) == 1 else torch.cat(padded)
    slots = [slot for slot, grid in enumerate(flat) if grid[0]] if slots is None else slots
    if slots != list(range(len(flat))):
        maps = maps.new_zeros(len(flat), *maps.shape[1:]).index_copy(0, upload(slots, maps.device), maps)
    return maps.unflatten(0, (len(grids), -1))
