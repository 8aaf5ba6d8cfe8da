"""A ViT that returns feature maps shaped and aligned like a ResNet's."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import limits
from ...errors import InputError
from ...tensors import is_capturing
from ...vit.checks import check_images
from ...vit.images import grid_of, pad_to_multiple
from ...vit.model import ViT
from ...vit.spec import Grid
from .budget import budget_grid, budget_grids, resize_each
from .conv_branch import CONV_STRIDES, ConvBranch, ConvBranchSpec
from .mixed import MixedLevel
from .padding import cells, fill_padding, resize_cells, unpadded_sizes
from .pyramid import PyramidLevel

_STRIDES = (1, 2, 4, 8, 16, 32, 64, 128)
# For the branch's features and the tokens, in maps of stride 4 or less, 8, and 16 or more. Fine maps lean on
# the branch as far as coarse ones lean on the tokens, so both count alike in an FPN's sum of the four.
SOURCE_STDS = ((2.0, 1.0), (2.0, 1.0), (1.0, 2.0))
# What a checkpoint with no record of them was trained with. mmdet's own tools load it without any migration.
SOURCE_STDS_OF_VERSION_1 = [[2.9, 1.4], [2.6, 1.9], [1.0, 1.2]]


class FeatureMaps(nn.Module):
    """Maps of ceil(H / stride) by ceil(W / stride) cells, for any input and patch size.

    Alone, the ViT feeds a simple pyramid. With a `conv_branch`, each map mixes the ViT's and the branch's.
    """

    def __init__(
        self,
        vit: ViT,
        channels: Sequence[int],
        strides: Sequence[int],
        *,
        blocks: Sequence[int] | None = None,
        token_stride: int | None = None,
        refine: bool = False,
        ignore_padding: bool = True,
        conv_branch: ConvBranchSpec | None = None,
        token_budget: int | None = None,
        source_stds: Sequence[Sequence[float]] = SOURCE_STDS,
        average_statistics: bool = True,
    ) -> None:
        super().__init__()
        self.vit = vit
        self.vit_learns = True  # unlike freezing, this can change in the middle of a distributed run
        self.strides = tuple(strides)
        self.ignore_padding = ignore_padding
        self.token_stride = token_stride or min(_STRIDES, key=lambda stride: abs(stride - vit.spec.patch))
        if not set(_STRIDES) >= {*strides, self.token_stride}:
            raise InputError(
                f"out_strides {self.strides} and token_stride {self.token_stride} must be from {_STRIDES}."
            )
        self.blocks = tuple(blocks or vit.spec.quarter_ends[0 if conv_branch is None else -1 :])
        if not {-1, vit.spec.depth - 1} & set(self.blocks):
            raise InputError(f"blocks must include the last one, -1, not only {self.blocks}.")
        if token_budget is not None and (type(token_budget) is not int or token_budget < 1):
            raise InputError(f"token_budget must be a whole number above 0, or None, not {token_budget!r}.")
        self.token_budget = None if conv_branch is None else token_budget
        self.conv_branch: ConvBranch | None = None
        if conv_branch is None:
            self.levels = nn.ModuleList(
                PyramidLevel(vit.spec.width, len(self.blocks), count, self.token_stride, stride, refine)
                for count, stride in zip(channels, strides, strict=True)
            )
        elif refine:
            raise InputError("refine is for the plain pyramid. Leave it out, or set conv_branch=None.")
        else:
            self.conv_branch = ConvBranch(conv_branch, _conv_stride(max(strides)), vit.mean, vit.std)
            self.levels = nn.ModuleList()
            tokens = (self.token_stride, len(self.blocks) * vit.spec.width)
            for count, stride in zip(channels, strides, strict=True):
                nearest = (_conv_stride(stride), self.conv_branch.channels[_conv_stride(stride)])
                stds = source_stds[(stride > 4) + (stride > 8)]
                self.levels.append(MixedLevel([nearest, tokens], count, stride, stds, average_statistics))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Normalised images [batch, 3, H, W] to a map [batch, channels, rows, columns] for each stride."""
        check_images(images, ranks=(4,))
        if not is_capturing():
            grid = grid_of(images, self.token_stride)
            rows, columns = budget_grid(grid, self.token_budget) if self.token_budget else grid
            limits.check_limit(rows * columns, limits.TOKENS, "Tokens in an image", "Scale the images down.")
        shapes = [grid_of(images, stride) for stride in self.strides]
        if not self.ignore_padding:
            maps = self._maps(images, None, shapes)
        elif is_capturing() and self.vit.shortcuts.keeps_grid:  # a graph cannot choose its shapes by values
            maps = self._maps(images, unpadded_sizes(images), shapes)
        else:
            maps = self._maps_of_cropped(images, unpadded_sizes(images), shapes)
        if self.training:
            # Necks often skip the finest map. DistributedDataParallel needs a gradient for its level anyway.
            idle = list(self.levels.parameters())
            if (
                not self.vit_learns
                and torch.distributed.is_available()
                and torch.distributed.is_initialized()
            ):
                idle += self.vit.parameters()
            unused = sum(parameter.flatten()[0] for parameter in idle)
            maps[-1] = maps[-1] + 0 * unused
        maps = [x.contiguous() for x in maps]  # mmcv's kernels assume this layout
        return tuple(
            level.rectify(x) if isinstance(level, MixedLevel) else x for level, x in zip(self.levels, maps)
        )

    def _maps_of_cropped(self, images: Tensor, sizes: Tensor, shapes: list[Grid]) -> list[Tensor]:
        """The same maps for less work: the padding that all images share is cut off first."""
        heights, widths = sizes.T.tolist()
        images = images[..., : max(heights), : max(widths)]
        if len(set(zip(heights, widths))) == 1:
            return self._maps(images, None, shapes)
        if self.vit.shortcuts.keeps_grid and self.vit.engine == "torch":
            return self._maps(images, sizes, shapes)
        # Merging would spend tokens on padding, and OpenVINO takes one image at a time anyway.
        singles = [self._maps(x[None, :, :h, :w], None, shapes) for x, h, w in zip(images, heights, widths)]
        return [torch.cat(level) for level in zip(*singles)]

    def _maps(self, images: Tensor, sizes: Tensor | None, shapes: list[Grid]) -> list[Tensor]:
        """Maps of the given `shapes`, which are zero outside each image's own size."""
        maps = []
        for x, stride, (height, width) in zip(self._levels(images, sizes), self.strides, shapes):
            rows, columns = grid_of(images, stride)
            # Cropping or padding by nothing would still copy the map, and its gradient.
            fits = not is_capturing() and x.shape[2:] == (rows, columns) == (height, width)
            x = x if fits else x[..., :rows, :columns]
            x = fill_padding(x, None if sizes is None else cells(sizes, stride))
            maps.append(x if fits else F.pad(x, (0, width - columns, 0, height - rows)))
        return maps

    def _levels(self, images: Tensor, sizes: Tensor | None) -> list[Tensor]:
        if self.conv_branch is not None:
            return [
                level(maps, images, sizes) for level, maps in zip(self.levels, self.sources(images, sizes))
            ]
        tokens, pixels = self._tokens(images, sizes), pad_to_multiple(images, self.token_stride)
        grids = None if sizes is None else cells(sizes, self.token_stride)
        return [level(tokens, pixels, grids) for level in self.levels]

    def sources(self, images: Tensor, sizes: Tensor | None) -> list[list[Tensor]]:
        """With a convolutional branch, the pretrained maps that each level mixes."""
        assert self.conv_branch is not None
        conv, tokens = self.conv_branch.maps(images, sizes), self._tokens(images, sizes).permute(0, 3, 1, 2)
        return [[conv[_conv_stride(stride)], tokens] for stride in self.strides]

    def _tokens(self, images: Tensor, sizes: Tensor | None) -> Tensor:
        """The chosen blocks' patches side by side: [batch, rows, columns, blocks * width]."""
        pixels = pad_to_multiple(images, self.token_stride)
        grids = None if sizes is None else cells(sizes, self.token_stride)
        stride, patch = self.token_stride, self.vit.spec.patch
        if self.token_budget is None:
            return self._encode(resize_cells(pixels, grids, stride, patch), grids)
        grid = grid_of(images, stride)
        rows, columns = budget_grid(grid, self.token_budget)
        fewer = None if grids is None else budget_grids(grids, self.token_budget)
        old, new = (None, None) if grids is None or fewer is None else (grids * stride, fewer * patch)
        tokens = self._encode(resize_each(pixels, (rows * patch, columns * patch), old, new), fewer)
        return resize_each(tokens.permute(0, 3, 1, 2), grid, fewer, grids).permute(0, 2, 3, 1)

    def _encode(self, pixels: Tensor, grids: Tensor | None) -> Tensor:
        with nullcontext() if self.vit_learns else torch.no_grad():
            out = self.vit(pixels, self.blocks, image_grids=grids)
        return torch.cat(out.hidden, -1).unflatten(1, out.grid)


def _conv_stride(stride: int) -> int:
    return min(max(stride, CONV_STRIDES[0]), CONV_STRIDES[-1])
