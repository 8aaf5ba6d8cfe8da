"""The encoder's result."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .extra import ExtraTokens
from .spec import Grid, ViTSpec


class Tokens(NamedTuple):
    """The encoder's result, after the final norm. `...` is [batch] or [batch, cameras]."""

    patches: Tensor  # [..., rows * columns, width], row-major
    cls: Tensor | None  # [..., width]
    registers: Tensor  # [..., registers, width]
    pooled: Tensor  # [..., width]: CLS or the mean patch, as the spec says
    grid: Grid
    hidden: tuple[Tensor, ...]  # like `patches`, one for each block asked for
    extra: Tensor | None = None  # [..., count, width]: what became of the extra tokens
    groups: Tensor | None = None  # [..., rows * columns]: patches with the same number were merged


def split_tokens(
    outputs: dict[int, Tensor],
    blocks: Sequence[int],
    spec: ViTSpec,
    grid: Grid,
    lead: torch.Size,
    extra: ExtraTokens | None,
) -> Tokens:
    """Name the parts of the normalised sequences [images, length, width] that the blocks gave."""

    def without_extra(index: int) -> Tensor:
        joined = extra.count if extra is not None and index >= extra.block else 0
        return outputs[index][:, joined:].unflatten(0, lead)

    last = without_extra(spec.depth - 1)
    patches = last[..., spec.prefix_length :, :]
    return Tokens(
        patches=patches,
        cls=last[..., 0, :] if spec.cls_token else None,
        registers=last[..., int(spec.cls_token) : spec.prefix_length, :],
        pooled=last[..., 0, :] if spec.pool == "cls" else patches.mean(-2),
        grid=grid,
        hidden=tuple(without_extra(index)[..., spec.prefix_length :, :] for index in blocks),
        extra=None if extra is None else extra.take_from(outputs[spec.depth - 1]).unflatten(0, lead),
    )
