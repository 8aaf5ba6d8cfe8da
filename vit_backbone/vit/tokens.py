"""The encoder's result."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .extra import ExtraTokens
from .images import region_mask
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
    norm: Callable[[Tensor], Tensor],
    blocks: Sequence[int],
    spec: ViTSpec,
    grid: Grid,
    lead: torch.Size,
    extra: ExtraTokens | None,
    image_grids: Tensor | None = None,
) -> Tokens:
    """Apply the final norm to the sequences [images, length, width] from the blocks, and name their parts."""
    if not spec.norm_after_pool:
        outputs = {index: norm(x) for index, x in outputs.items()}

    def without_extra(index: int) -> Tensor:
        joined = extra.count if extra is not None and index >= extra.block else 0
        return outputs[index][:, joined:].unflatten(0, lead)

    last = without_extra(spec.depth - 1)
    patches = last[..., spec.prefix_length :, :]
    if spec.pool == "cls":
        pooled = last[..., 0, :]
    elif image_grids is None:
        pooled = patches.mean(-2)
    else:
        real = region_mask(image_grids, grid).flatten(-2)[..., None]
        pooled = (patches * real).sum(-2) / real.sum(-2)
    return Tokens(
        patches=patches,
        cls=last[..., 0, :] if spec.cls_token else None,
        registers=last[..., int(spec.cls_token) : spec.prefix_length, :],
        pooled=norm(pooled) if spec.norm_after_pool else pooled,
        grid=grid,
        hidden=tuple(without_extra(index)[..., spec.prefix_length :, :] for index in blocks),
        extra=None if extra is None else extra.take_from(outputs[spec.depth - 1]).unflatten(0, lead),
    )
