"""A ViT that returns feature maps shaped and aligned like a ResNet's."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import limits
from ..errors import InputError
from ..vit.dense import is_capturing
from ..vit.encoder import Encoder
from ..vit.images import check_images, pad_to_multiple
from .pyramid import PyramidLevel

_STRIDES = (1, 2, 4, 8, 16, 32, 64, 128)
_SMALLEST_PADDED_IMAGE = 33  # pixels a side: more than one cell of ResNet's coarsest map


def unpadded_sizes(images: Tensor) -> list[tuple[int, int]]:
    """Each image's size without the all-zero rows and columns that batching adds below and to the right."""
    real = (images != 0).any(1)
    height, width = real.shape[1:]
    rows = (real.any(2) * torch.arange(1, height + 1, device=real.device)).amax(1)
    columns = (real.any(1) * torch.arange(1, width + 1, device=real.device)).amax(1)
    # Zeros at the origin, or all round a speck, are the picture's own background.
    padded = real[:, 0, 0] & (torch.minimum(rows, columns) >= _SMALLEST_PADDED_IMAGE)
    sizes = torch.stack([rows.where(padded, height), columns.where(padded, width)], 1)
    return [(h, w) for h, w in sizes.tolist()]


class FeatureMaps(nn.Module):
    """Maps of ceil(H / stride) by ceil(W / stride) cells, for any input and patch size."""

    def __init__(
        self,
        vit: Encoder,
        channels: Sequence[int],
        strides: Sequence[int],
        *,
        blocks: Sequence[int] | None = None,
        token_stride: int | None = None,
        refine: bool = False,
        ignore_padding: bool = True,
    ) -> None:
        super().__init__()
        self.vit = vit
        self.strides = tuple(strides)
        self.ignore_padding = ignore_padding
        self.token_stride = token_stride or min(_STRIDES, key=lambda stride: abs(stride - vit.spec.patch))
        if not set(_STRIDES) >= {*strides, self.token_stride}:
            raise InputError(
                f"out_strides {self.strides} and token_stride {self.token_stride} must be from {_STRIDES}."
            )
        self.blocks = tuple(blocks or vit.spec.quarter_ends)
        if not {-1, vit.spec.depth - 1} & set(self.blocks):
            raise InputError(f"blocks must include the last one, -1, not only {self.blocks}.")
        self.levels = nn.ModuleList(
            PyramidLevel(vit.spec.width, len(self.blocks), count, self.token_stride, stride, refine)
            for count, stride in zip(channels, strides, strict=True)
        )

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        check_images(images, ranks=(4,))
        if not is_capturing():
            tokens = images.shape[2] * images.shape[3] // self.token_stride**2
            limits.check_limit(tokens, limits.TOKENS, "Tokens in an image", "Scale the images down.")
        shapes = self._shapes(images)
        sizes = unpadded_sizes(images) if self.ignore_padding and not is_capturing() else []
        if len(set(sizes)) > 1:
            singles = [self._maps(image[None, :, :h, :w], shapes) for image, (h, w) in zip(images, sizes)]
            maps = [torch.cat(level) for level in zip(*singles)]
        else:
            maps = self._maps(images[..., : sizes[0][0], : sizes[0][1]] if sizes else images, shapes)
        if self.training:
            # Necks often skip the finest map. DistributedDataParallel needs a gradient for its level anyway.
            unused = sum(parameter.flatten()[0] for parameter in self.levels.parameters())
            maps[-1] = maps[-1] + 0 * unused
        return tuple(level.contiguous() for level in maps)  # mmcv's kernels assume this layout

    def _shapes(self, images: Tensor) -> list[tuple[int, int]]:
        return [(-(-images.shape[2] // s), -(-images.shape[3] // s)) for s in self.strides]

    def _maps(self, images: Tensor, shapes: list[tuple[int, int]]) -> list[Tensor]:
        own_shapes = self._shapes(images)
        images = pixels = pad_to_multiple(images, self.token_stride)
        patch = self.vit.spec.patch
        if patch != self.token_stride:  # scale the image so that one patch covers exactly one stride
            size = [side // self.token_stride * patch for side in images.shape[2:]]
            images = F.interpolate(images, size, mode="bilinear", antialias=2 * patch <= self.token_stride)
        out = self.vit(images, self.blocks)
        tokens = torch.cat(out.hidden, -1).unflatten(1, out.grid)
        return [
            F.pad(level(tokens, pixels)[..., :h, :w], (0, full_w - w, 0, full_h - h))
            for level, (h, w), (full_h, full_w) in zip(self.levels, own_shapes, shapes)
        ]
