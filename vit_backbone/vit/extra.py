"""Early fusion: tokens from outside the image that join the encoder's sequence."""

from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from .context import Context, padding_bias
from .spec import ViTSpec


class ExtraTokens(NamedTuple):
    tokens: Tensor  # [images, count, width]
    block: int  # they join before this one
    mask: Tensor | None  # [images, count], True for the real ones

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.tokens.shape[1]

    def of_images(self, images: slice) -> "ExtraTokens":
        return ExtraTokens(self.tokens[images], self.block, None if self.mask is None else self.mask[images])

    def join(self, x: Tensor, context: Context) -> tuple[Tensor, Context]:
        """Put the tokens first. Like registers, they have no position and belong to every window."""
        tokens, bias, rotary = self.tokens.to(x.dtype), context.key_bias, context.rotary
        if bias is not None:
            bias = F.pad(bias, (self.count, 0))
        if self.mask is not None:
            tokens = tokens.masked_fill(~self.mask[..., None], 0)
            hidden = F.pad(padding_bias(self.mask), (0, x.shape[1]))
            bias = hidden if bias is None else bias + hidden
        if rotary is not None:
            before = (0, 0, self.count, 0)
            rotary = F.pad(rotary[0], before, value=1), F.pad(rotary[1], before)
        return torch.cat([tokens, x], 1), replace(context, rotary=rotary, key_bias=bias)

    def take_from(self, x: Tensor) -> Tensor:
        """What these tokens have become in the sequence `x`. Padding is zero."""
        return x[:, : self.count] if self.mask is None else x[:, : self.count] * self.mask[..., None]


def extra_for_each_image(
    extra: Tensor | None, block: int, mask: Tensor | None, lead: torch.Size, spec: ViTSpec
) -> ExtraTokens | None:
    """Check the arguments, and give every camera a copy of its sample's tokens."""
    if extra is None:
        if mask is not None:
            raise InputError("extra_mask needs extra tokens. Pass extra= too.")
        return None
    if (
        extra.shape[:-2] not in (lead, lead[:1])
        or extra.shape[-1] != spec.width
        or not extra.is_floating_point()
    ):
        raise InputError(
            f"extra must be floats [{lead[0]}, count, {spec.width}], or have a camera axis like the images, "
            f"not {extra.dtype} {list(extra.shape)}. TokenAdapter(dim={spec.width}) gives that width."
        )
    if mask is not None and (mask.shape != extra.shape[:-1] or mask.dtype != torch.bool):
        raise InputError(f"extra_mask must be bool {list(extra.shape[:-1])}, not {list(mask.shape)}.")
    if not -spec.depth <= block < spec.depth:
        raise InputError(f"extra_block must be in 0..{spec.depth - 1}, not {block}.")
    copies = lead.numel() // extra.shape[:-2].numel()
    mask = None if mask is None else mask.flatten(0, -2).repeat_interleave(copies, 0)
    return ExtraTokens(extra.flatten(0, -3).repeat_interleave(copies, 0), block % spec.depth, mask)
