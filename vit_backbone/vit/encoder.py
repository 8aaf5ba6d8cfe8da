"""The encoder: images of any size to tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..errors import InputError
from .block import Block, Layout
from .dense import Dense, cpu_autocast_enabled
from .extra import check_extra, join_extra
from .positions import Grid, LearnedPositions, rotary_angles
from .spec import RGB, ViTSpec


class Tokens(NamedTuple):
    """The encoder's result, after the final norm. `...` is [batch] or [batch, cameras]."""

    patches: Tensor  # [..., rows * columns, width], row-major
    cls: Tensor | None  # [..., width]
    registers: Tensor  # [..., registers, width]
    pooled: Tensor  # [..., width]: CLS or the mean patch, as the spec says
    grid: Grid
    hidden: tuple[Tensor, ...]  # like `patches`, one for each block asked for
    extra: Tensor | None = None  # [..., count, width]: what became of the extra tokens


def check_images(images: Tensor, ranks: tuple[int, ...] = (4, 5)) -> None:
    shapes = " or ".join({4: "[batch, 3, H, W]", 5: "[batch, cameras, 3, H, W]"}[rank] for rank in ranks)
    if not isinstance(images, Tensor):
        raise InputError(f"images must be a torch tensor, {shapes}, not {type(images).__name__}.")
    if images.ndim not in ranks:
        hint = " Add a batch axis with images[None]." if images.ndim == min(ranks) - 1 else ""
        raise InputError(f"images must be {shapes}, not {list(images.shape)}.{hint}")
    if images.shape[-3] != 3:
        hint = (
            "Move the channels with images.movedim(-1, -3)." if images.shape[-1] == 3 else "Convert to RGB."
        )
        raise InputError(f"images must have 3 channels, {shapes}, not {list(images.shape)}. {hint}")
    if not images.is_floating_point():
        raise InputError(
            f"images must be normalised floats, not dtype {images.dtype}. Use vit.normalize(images)."
        )
    if 0 in images.shape:
        raise InputError(f"images is empty: its shape is {list(images.shape)}.")


class Encoder(nn.Module):
    """A pre-norm Vision Transformer. `ViT` adds loading and saving."""

    def __init__(self, spec: ViTSpec) -> None:
        super().__init__()
        if not isinstance(spec, ViTSpec):
            raise InputError(f"spec must be a ViTSpec, such as ViTSpec.of_size('small'), not {spec!r}.")
        self.spec = spec
        self.checkpointing = False
        self.frozen_blocks = 0
        self.patch_embed = Dense(3 * spec.patch**2, spec.width)
        self.prefix = (
            nn.Parameter(0.02 * torch.randn(spec.prefix_length, spec.width)) if spec.prefix_length else None
        )
        self.positions = LearnedPositions(spec) if spec.positions == "learned" else None
        self.input_norm = nn.LayerNorm(spec.width, eps=spec.eps) if spec.input_norm else nn.Identity()
        self.blocks = nn.ModuleList(Block(spec, index) for index in range(spec.depth))
        self.norm = nn.LayerNorm(spec.width, eps=spec.eps)
        for module in self.modules():
            if isinstance(module, Dense):
                nn.init.normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)

    @property
    def mean(self) -> RGB:
        return self.spec.mean

    @property
    def std(self) -> RGB:
        return self.spec.std

    def normalize(self, images: Tensor | Sequence[Tensor]) -> Tensor:
        """RGB [..., 3, H, W] or a list of such, uint8 or in 0..1, to the input that these weights expect."""
        if not isinstance(images, Tensor):
            if not all(isinstance(image, Tensor) and image.shape == images[0].shape for image in images):
                raise InputError("normalize takes a tensor, or tensors of one size. Use frame.resized(size).")
            images = torch.stack(list(images))
        return normalize(images.to(self.norm.weight.device), self.mean, self.std).to(self.norm.weight.dtype)

    def forward(
        self,
        images: Tensor,
        blocks: Sequence[int] = (),
        *,
        extra: Tensor | None = None,
        extra_block: int = 0,
        extra_mask: Tensor | None = None,
    ) -> Tokens:
        """Encode normalised images. `blocks` names the blocks whose patches go into `hidden`.

        `extra` tokens, [batch, count, width] or one set a camera, join the sequence before block
        `extra_block`. `extra_mask` is True for the real ones.
        """
        self._check(images, blocks)
        spec, lead = self.spec, images.shape[:-3]
        check_extra(extra, extra_block, extra_mask, lead, spec)
        x, grid = self._embed(images.flatten(0, -4))
        layout = Layout(grid, rotary_angles(spec, grid, x.device) if spec.positions == "rotary" else None)
        joined = 0
        wanted = [index % spec.depth for index in blocks]
        kept = {}
        for index, block in enumerate(self.blocks):
            if extra is not None and index == extra_block % spec.depth:
                (x, layout), joined = join_extra(x, layout, extra, extra_mask), extra.shape[-2]
            if self.checkpointing and torch.is_grad_enabled() and index >= self.frozen_blocks:
                x = checkpoint(block, x, layout, use_reentrant=False)
            else:
                x = block(x, layout)
            if index in wanted or index == spec.depth - 1:
                kept[index] = self.norm(x[:, joined:]).unflatten(0, lead)
        last = kept[spec.depth - 1]
        patches = last[..., spec.prefix_length :, :]
        if extra is not None:
            extra = self.norm(x[:, :joined])
            extra = extra if layout.keep is None else extra * layout.keep[:, 0, 0, :joined, None]
        return Tokens(
            patches=patches,
            cls=last[..., 0, :] if spec.cls_token else None,
            registers=last[..., int(spec.cls_token) : spec.prefix_length, :],
            pooled=last[..., 0, :] if spec.pool == "cls" else patches.mean(-2),
            grid=grid,
            hidden=tuple(kept[index][..., spec.prefix_length :, :] for index in wanted),
            extra=None if extra is None else extra.unflatten(0, lead),
        )

    def freeze(self, blocks: int) -> None:
        """Freeze the embeddings and the first `blocks` blocks. 0 frees all; the depth freezes all."""
        if not 0 <= blocks <= self.spec.depth:
            raise InputError(f"frozen_blocks must be in 0..{self.spec.depth}, not {blocks}.")
        self.frozen_blocks = blocks
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(blocks == 0 or self.depth_of(name) > blocks)
        self.train(self.training)

    def depth_of(self, parameter_name: str) -> int:
        """0 for the embeddings and i + 1 for block i. The final norm goes with the last block."""
        part, _, rest = parameter_name.partition(".")
        if part == "blocks":
            return int(rest.partition(".")[0]) + 1
        return self.spec.depth if part == "norm" else 0

    def train(self, mode: bool = True) -> "Encoder":
        super().train(mode)
        self.blocks[: self.frozen_blocks].eval()
        return self

    def _embed(self, images: Tensor) -> tuple[Tensor, Grid]:
        patch = self.spec.patch
        images = pad_to_multiple(images, patch)
        grid = (images.shape[2] // patch, images.shape[3] // patch)
        x = self.patch_embed(rearrange(images, "b c (h p) (w q) -> b (h w) (c p q)", p=patch, q=patch))
        x = x.to(self.norm.weight.dtype)  # under autocast, the residual stream stays in full precision
        if self.positions is not None:
            x = x + self.positions(grid)
        if self.prefix is not None:
            x = torch.cat([self.prefix.expand(x.shape[0], -1, -1), x], 1)
        return self.input_norm(x), grid

    def _check(self, images: Tensor, blocks: Sequence[int]) -> None:
        check_images(images)
        weight = self.norm.weight
        if images.device != weight.device:
            raise InputError(f"images are on {images.device} and the model on {weight.device}; move one.")
        if images.dtype != weight.dtype and (
            images.dtype == torch.float64 or not (torch.is_autocast_enabled() or cpu_autocast_enabled())
        ):
            raise InputError(
                f"images have dtype {images.dtype} and the model {weight.dtype}. "
                f"Use images.to({weight.dtype})."
            )
        if any(not -self.spec.depth <= index < self.spec.depth for index in blocks):
            raise InputError(f"blocks must be in 0..{self.spec.depth - 1}, not {tuple(blocks)}.")


def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    """Pad the bottom and right with zeros, which is the mean colour, so that no pixel moves."""
    below, right = -images.shape[-2] % multiple, -images.shape[-1] % multiple
    return F.pad(images, (0, right, 0, below)) if below or right else images


def normalize(images: Tensor, mean: RGB, std: RGB) -> Tensor:
    if not isinstance(images, Tensor) or images.ndim < 3 or images.shape[-3] != 3:
        raise InputError("normalize takes an RGB tensor [..., 3, H, W].")
    if images.dtype == torch.uint8:
        images = images / 255
    elif not images.is_floating_point() or images.max() > 2:
        raise InputError("normalize takes uint8 images, or floats in 0..1. Divide 0..255 values by 255.")
    return (images - images.new_tensor(mean).view(3, 1, 1)) / images.new_tensor(std).view(3, 1, 1)
