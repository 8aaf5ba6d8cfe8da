"""Early fusion: tokens from outside the image that join the encoder's sequence."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from .spec import ViTSpec
from .stream import Stream


class Extra(NamedTuple):
    tokens: Tensor
    block: int
    mask: Tensor | None


def checked_extra(
    extra: Tensor | None, block: int, mask: Tensor | None, lead: torch.Size, spec: ViTSpec
) -> Extra | None:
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
    return Extra(extra, block % spec.depth, mask)


def join_extra(stream: Stream, guests: Extra, images: int) -> None:
    """Put the tokens first. Like registers, they have no position and belong to every window."""
    extra, _, mask = guests
    copies, keep, rotary = images // extra.shape[:-2].numel(), None, stream.layout.rotary
    tokens = extra.flatten(0, -3).repeat_interleave(copies, 0)[stream.images].to(stream.x.dtype)
    if mask is not None:
        mask = mask.flatten(0, -2).repeat_interleave(copies, 0)[stream.images]
        tokens = tokens.masked_fill(~mask[..., None], 0)
        keep = F.pad(mask, (0, stream.x.shape[1]), value=True)[:, None, None]
    if rotary is not None:
        before = (0, 0, tokens.shape[1], 0)
        rotary = F.pad(rotary[0], before, value=1), F.pad(rotary[1], before)
    stream.x, stream.layout = (
        torch.cat([tokens, stream.x], 1),
        stream.layout._replace(rotary=rotary, keep=keep),
    )
    stream.prefix += tokens.shape[1]
