"""The encoder: images of any size to tokens."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from .. import limits
from ..errors import InputError
from . import int8
from .block import Block
from .dense import Dense, cpu_autocast_enabled, is_capturing
from .extra import checked_extra
from .images import check_images, normalize, pad_to_multiple
from .journey import Journey
from .layout import Grid, Layout
from .positions import build_positions, rotary_angles
from .spec import RGB, ViTSpec
from .speed import EXACT, Speed, parse_speed
from .stem import ResNetStem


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


class Encoder(nn.Module):
    """A pre-norm Vision Transformer. `ViT` adds loading and saving."""

    def __init__(self, spec: ViTSpec) -> None:
        super().__init__()
        if not isinstance(spec, ViTSpec):
            raise InputError(f"spec must be a ViTSpec, such as ViTSpec.of_size('small'), not {spec!r}.")
        self.spec = spec
        self.checkpointing = False
        self.frozen_blocks = 0
        self.speed = "exact"
        self.stem = None if spec.stem == "patch" else ResNetStem(spec.stem, spec.patch)
        self.patch_embed = Dense(3 * spec.patch**2 if self.stem is None else self.stem.width, spec.width)
        self.prefix = (
            nn.Parameter(0.02 * torch.randn(spec.prefix_length, spec.width)) if spec.prefix_length else None
        )
        self.positions = None if spec.positions_in_blocks else build_positions(spec)
        self.input_norm = nn.LayerNorm(spec.width, eps=spec.eps) if spec.input_norm else nn.Identity()
        self.blocks = nn.ModuleList(Block(spec, index) for index in range(spec.depth))
        self.norm = nn.LayerNorm(spec.width, eps=spec.eps)
        for module in self.modules():
            if isinstance(module, Dense):
                nn.init.normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)

    @property
    def speed(self) -> str | float | Speed:
        """One of "exact", "fast", the share of tokens to keep, or their number for each sample."""
        return self._speed_setting

    @speed.setter
    def speed(self, value: str | float | Speed) -> None:
        self._speed, self._speed_setting = parse_speed(value, self.spec), value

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
        guests = checked_extra(extra, extra_block, extra_mask, lead, spec)
        wanted = [index % spec.depth for index in blocks]
        streams = Journey(self, self._speed, images, {*wanted, spec.depth - 1}, guests).run()

        def joined(parts: list[Tensor]) -> Tensor:
            return (parts[0] if len(parts) == 1 else torch.cat(parts)).unflatten(0, lead)

        kept = {index: joined([s.outputs.pop(index) for s in streams]) for index in {*wanted, spec.depth - 1}}
        last = kept[spec.depth - 1]
        patches = last[..., spec.prefix_length :, :]
        if extra is not None:
            count = extra.shape[-2]
            extra = joined([self.norm(s.x[:, :count]) for s in streams])
            if extra_mask is not None:
                extra = (
                    extra * (extra_mask if extra_mask.ndim > len(lead) else extra_mask[:, None])[..., None]
                )
        owners = [s.owners for s in streams if s.owners is not None]
        return Tokens(
            patches=patches,
            cls=last[..., 0, :] if spec.cls_token else None,
            registers=last[..., int(spec.cls_token) : spec.prefix_length, :],
            pooled=last[..., 0, :] if spec.pool == "cls" else patches.mean(-2),
            grid=streams[0].layout.grid,
            hidden=tuple(kept[index][..., spec.prefix_length :, :] for index in wanted),
            extra=extra,
            groups=joined(owners) if owners else None,
        )

    @torch.no_grad()
    def attention(self, images: Tensor, blocks: Sequence[int] = (-1,)) -> list[Tensor]:
        """Each block's exact attention [..., heads, queries, keys], over CLS, registers and patches."""
        blocks = [blocks] if isinstance(blocks, int) else blocks
        self._check(images, blocks)
        scores = len(blocks) * images.shape[:-3].numel() * self.spec.heads * self._tokens(images) ** 2
        limits.check_limit(
            scores, limits.SCORES, "Attention weights", "Ask for fewer blocks, or smaller images."
        )
        found: dict[nn.Module, Tensor] = {}

        def record(block: Any, inputs: tuple) -> None:
            found[block] = block.probabilities(*inputs[:2]).unflatten(0, images.shape[:-3])

        with ExitStack() as hooks:
            for index in blocks:
                hooks.callback(self.blocks[index].register_forward_pre_hook(record).remove)
            Journey(self, EXACT, images, set(), None).run()
        return [found[self.blocks[index]] for index in blocks]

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
        if self.stem is not None and self.frozen_blocks:
            self.stem.eval()
        int8.forget(self.blocks)  # weight averaging swaps `.data` unseen, and then calls eval()
        return self

    def embed(self, images: Tensor) -> tuple[Tensor, Layout]:
        """The first block's input."""
        patch = self.spec.patch
        images = pad_to_multiple(images, patch)
        grid = (images.shape[2] // patch, images.shape[3] // patch)
        if self.stem is None:
            x = self.patch_embed(rearrange(images, "b c (h p) (w q) -> b (h w) (c p q)", p=patch, q=patch))
        else:
            x = self.patch_embed(self.stem(images))
        x = x.to(self.norm.weight.dtype)  # under autocast, the residual stream stays in full precision
        if self.positions is not None and self.spec.positions_at == "input":
            x = x + self.positions(grid).to(x)
        if self.prefix is not None:
            x = torch.cat([self.prefix.expand(x.shape[0], -1, -1), x], 1)
        rotary = rotary_angles(self.spec, grid, x.device) if self.spec.positions == "rotary" else None
        return self.input_norm(x), Layout(grid, rotary)

    def _tokens(self, images: Tensor) -> int:
        return math.prod(-(-side // self.spec.patch) for side in images.shape[-2:])

    def _check(self, images: Tensor, blocks: Sequence[int]) -> None:
        check_images(images)
        if not is_capturing():
            tokens = self._tokens(images)
            limits.check_limit(tokens, limits.TOKENS, "Tokens in an image", "Scale the images down.")
            if self.spec.positions == "relative":
                fix = "Scale the images down, or use rotary positions."
                limits.check_limit(
                    self.spec.heads * tokens**2, limits.SCORES, "Entries in the relative bias", fix
                )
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
