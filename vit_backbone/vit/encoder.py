"""The plain Vision Transformer, in the order in which it runs: embed, a loop over blocks, norm."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .. import limits
from ..errors import InputError
from .block import Block
from .checks import check_blocks, check_input
from .context import AttentionContext, padding_bias
from .extra import extra_for_each_image
from .images import grid_of, normalize, pad_to_multiple, region_mask
from .positions import build_positions, rotary_angles
from .spec import RGB, ViTSpec
from .stem import ResNetStem
from .tokens import Tokens, split_tokens


class Encoder(nn.Module):
    """A pre-norm Vision Transformer. `ViT` adds loading, saving and the speed modes."""

    def __init__(self, spec: ViTSpec, block_type: type[Block] = Block) -> None:
        super().__init__()
        if not isinstance(spec, ViTSpec):
            raise InputError(f"spec must be a ViTSpec, such as ViTSpec.of_size('small'), not {spec!r}.")
        self.spec = spec
        self.checkpointing = False
        self.frozen_blocks = 0
        self.stem = None if spec.stem == "patch" else ResNetStem(spec.stem, spec.patch)
        self.patch_embed = nn.Linear(3 * spec.patch**2 if self.stem is None else self.stem.width, spec.width)
        self.prefix = (
            nn.Parameter(0.02 * torch.randn(spec.prefix_length, spec.width)) if spec.prefix_length else None
        )
        self.positions = None if spec.positions_in_blocks else build_positions(spec)
        self.input_norm = nn.LayerNorm(spec.width, eps=spec.eps) if spec.input_norm else nn.Identity()
        self.blocks = nn.ModuleList(block_type(spec, index) for index in range(spec.depth))
        self.norm = nn.LayerNorm(spec.width, eps=spec.eps)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)

    def forward(
        self,
        images: Tensor,
        blocks: Sequence[int] = (),
        *,
        extra: Tensor | None = None,
        extra_block: int = 0,
        extra_mask: Tensor | None = None,
        image_grids: Tensor | None = None,
    ) -> Tokens:
        """Encode images of any size.

        Args:
            images: Normalised floats, [batch, 3, H, W] or [batch, cameras, 3, H, W].
            blocks: The blocks whose patches go into `hidden`.
            extra: Tokens that join the sequence, [batch, count, width] or [batch, cameras, count, width].
            extra_block: The block before which they join.
            extra_mask: Bool, shaped like `extra` without its width; True for the real ones.
            image_grids: For a batch that is padded below and to the right, the rows and columns of
                patches that each image fills: integers [batch, 2] or [batch, cameras, 2]. Those patches
                come out as they would for the image alone, and the others mean nothing.

        Returns:
            `Tokens`, whose `patches` are [batch, (cameras,) rows * columns, width].
        """
        x, context = self.embed(images, image_grids)
        blocks, lead = check_blocks(blocks, self.spec), images.shape[:-3]
        joining = extra_for_each_image(extra, extra_block, extra_mask, lead, self.spec)
        outputs = {}
        for index in range(self.spec.depth):
            if joining is not None and index == joining.block:
                x, context = joining.join(x, context)
            x = self.run_blocks(x, context, index, index + 1)
            if index in blocks or index == self.spec.depth - 1:
                outputs[index] = x
        return split_tokens(outputs, self.norm, blocks, self.spec, context.grid, lead, joining, image_grids)

    def embed(self, images: Tensor, image_grids: Tensor | None = None) -> tuple[Tensor, AttentionContext]:
        """Images, as `forward` takes them, to the first block's input.

        Returns:
            Tokens [batch * cameras, prefix + rows * columns, width], where the prefix is CLS and the
            registers, and the context that `run_blocks` needs. `context.grid` is (rows, columns).
        """
        check_input(images, image_grids, self.spec, self.norm.weight)
        spec, grid = self.spec, grid_of(images, self.spec.patch)
        images = pad_to_multiple(images.flatten(0, -4), spec.patch)
        image_grids = None if image_grids is None else image_grids.flatten(0, -2)
        if self.stem is None:
            x = rearrange(images, "b c (h p) (w q) -> b (h w) (c p q)", p=spec.patch, q=spec.patch)
        else:
            sizes = None if image_grids is None else image_grids * spec.patch
            x = self.stem(images, sizes)[-1].flatten(2).transpose(1, 2)
        x = self.patch_embed(x).to(self.norm.weight.dtype)  # under autocast, residuals stay in full precision
        if self.positions is not None and spec.positions_at == "input":
            x = x + self.positions(grid, image_grids).to(x)
        if self.prefix is not None:
            x = torch.cat([self.prefix.expand(x.shape[0], -1, -1), x], 1)

        rotary = rotary_angles(spec, grid, image_grids, x.device)
        key_bias = None
        if image_grids is not None:
            key_bias = F.pad(padding_bias(region_mask(image_grids, grid).flatten(1)), (spec.prefix_length, 0))
        return self.input_norm(x), AttentionContext(grid, rotary, key_bias, image_grids=image_grids)

    def run_blocks(
        self, tokens: Tensor, context: AttentionContext, start: int = 0, stop: int | None = None
    ) -> Tensor:
        """Run the blocks from `start` up to, but without, `stop`. An adapter can edit tokens between calls.

        Every token is kept, whatever the speed mode.

        Args:
            tokens: [images, length, width], from `embed` or from an earlier call.
            context: From `embed`.
            start: The first block.
            stop: The block after the last one; by default the depth.

        Returns:
            Tokens of the same shape. After the last block, `vit.norm(tokens)` gives the model's output,
            unless its spec has `norm_after_pool`.
        """
        stop = self.spec.depth if stop is None else stop
        if not 0 <= start <= stop <= self.spec.depth:
            raise InputError(f"start and stop must rise within 0..{self.spec.depth}, not {start} and {stop}.")
        for index in range(start, stop):
            inputs = self._with_positions(index, tokens, context)
            if self.checkpointing and torch.is_grad_enabled() and index >= self.frozen_blocks:
                tokens = checkpoint(self.blocks[index], *inputs, use_reentrant=False)
            else:
                tokens = self.blocks[index](*inputs)
        return tokens

    def _with_positions(
        self, index: int, x: Tensor, context: AttentionContext
    ) -> tuple[Tensor, AttentionContext]:
        """A block's inputs. Some variants give positions to every block, and not only to the first."""
        positions = self.positions if self.spec.positions_at == "shared" else self.blocks[index].positions
        if not isinstance(positions, nn.Module):
            return x, context
        values = positions(context.grid, context.image_grids)
        if self.spec.positions == "relative":
            return x, replace(context, relative_bias=values)
        return x + F.pad(values, (0, 0, x.shape[1] - context.patches, 0)).to(x), context

    @torch.no_grad()
    def attention(self, images: Tensor, blocks: Sequence[int] = (-1,)) -> list[Tensor]:
        """The exact model's attention weights.

        Args:
            images: As for `forward`.
            blocks: The blocks to look at.

        Returns:
            For each, [batch, (cameras,) heads, queries, keys], over CLS, registers and patches.
        """
        check_input(images, None, self.spec, self.norm.weight)
        blocks = check_blocks([blocks] if isinstance(blocks, int) else blocks, self.spec)
        lead, (rows, columns) = images.shape[:-3], grid_of(images, self.spec.patch)
        count = len(blocks) * lead.numel() * self.spec.heads * (rows * columns) ** 2
        limits.check_limit(
            count, limits.SCORES, "Attention weights", "Ask for fewer blocks, or smaller images."
        )
        (x, context), done, weights = self.embed(images), 0, {}
        for index in sorted(set(blocks)):
            x, done, block = self.run_blocks(x, context, done, index), index, self.blocks[index]
            assert isinstance(block, Block)
            weights[index] = block.attention_weights(*self._with_positions(index, x, context))
        return [weights[index].unflatten(0, lead) for index in blocks]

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
        return normalize(images, self.mean, self.std, like=self.norm.weight)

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
        """Frozen parts stay in eval mode."""
        super().train(mode)
        self.blocks[: self.frozen_blocks].eval()
        if self.stem is not None and self.frozen_blocks:
            self.stem.eval()
        return self
