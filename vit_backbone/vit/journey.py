"""One pass of a batch through an encoder's blocks."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from . import int8
from .block import Block, Layers
from .clusters import Matches
from .dense import fixed, is_capturing
from .extra import Extra, join_extra
from .speed import EXACT, Speed
from .stream import Stream, share_budget
from .work import plan_work

if TYPE_CHECKING:
    from .encoder import Encoder


class Journey:
    """Divides the images into streams. They run apart, and meet only to share a token budget."""

    def __init__(
        self, vit: "Encoder", speed: Speed, images: Tensor, wanted: set[int], extra: Extra | None
    ) -> None:
        if speed != EXACT:  # token counts as symbols would take the compiler minutes
            images = images.view([fixed(side) for side in images.shape])
        spec = vit.spec
        self.vit, self.wanted, self.extra = vit, wanted, extra
        self.images, self.cameras = images.flatten(0, -4), images.shape[1] if images.ndim == 5 else 1
        rows, columns = [(side + spec.patch - 1) // spec.patch for side in images.shape[-2:]]
        self.speed = speed = speed.eased(rows * columns)
        self.shares = speed.shares(self.cameras * rows * columns, spec.depth)
        batch_norm = vit.stem is not None and vit.stem.training
        self.work = plan_work(vit, self.images, rows * columns, alone=speed != EXACT and not batch_norm)
        self.replans = {0, *self.shares, *[end + 1 for end in spec.quarter_ends]} if speed.keys else set()
        self.layers: Sequence[Layers | None] = [None] * spec.depth
        if torch.is_grad_enabled() and not is_capturing():
            int8.forget(vit.blocks)  # a fused optimiser's step, which may follow, does not show in its key
        if speed.int8 and self.work.split and images.dtype == torch.float32 and int8.levels():
            self.layers = int8.int8_layers(
                vit.blocks, lambda: vit.embed(int8.calibration_image(16 * spec.patch))
            )

    def run(self) -> list[Stream]:
        stops = [*self.shares, self.vit.spec.depth]
        with self.work.workers() as each:
            streams = each(partial(self._begin, stop=stops[0]), self.work.parts)
            for start, stop in zip(stops, stops[1:]):
                norm = cast(Block, self.vit.blocks[start]).norm1
                offers = each(partial(Stream.matches, norm=norm, share=self.shares[start]), streams)
                samples = [
                    offers[first : first + self.cameras] for first in range(0, len(offers), self.cameras)
                ]
                spared = [count for sample in samples for count in share_budget(sample)]
                each(partial(self._resume, start=start, stop=stop), streams, [m for m, _ in offers], spared)
        return streams

    def _begin(self, part: slice, stop: int) -> Stream:
        stream = Stream(part, *self.vit.embed(self.images[part]), self.vit.spec.prefix_length)
        for index in range(stop):
            self._step(stream, index)
        return stream

    def _resume(self, stream: Stream, matches: Matches, spared: int, start: int, stop: int) -> None:
        stream.merge(matches, spared)
        for index in range(start, stop):
            self._step(stream, index)

    def _step(self, stream: Stream, index: int) -> None:
        vit, spec, keys = self.vit, self.vit.spec, self.speed.keys
        block = cast(Block, vit.blocks[index])
        if self.extra is not None and index == self.extra.block:
            join_extra(stream, self.extra, self.images.shape[0])
        if index in self.replans:
            stream.plan_attention(block.norm1, keys[len(keys) * index // spec.depth])
        x, layout = stream.x, stream.layout
        positions = vit.positions if spec.positions_at == "shared" else block.positions
        if positions is not None and spec.positions == "relative":
            layout = layout._replace(offsets=positions(layout.grid))
        elif positions is not None:
            x = x + F.pad(positions(layout.grid), (0, 0, stream.prefix, 0)).to(x)
        if vit.checkpointing and torch.is_grad_enabled() and index >= vit.frozen_blocks:
            stream.x = checkpoint(block, x, layout, use_reentrant=False)
        else:
            stream.x = block(x, layout, self.layers[index], self.work.split)
        if index in self.wanted:
            stream.outputs[index] = vit.norm(stream.restored()[:, stream.prefix - spec.prefix_length :])
        if index == spec.depth - 1 and self.work.split:  # only extra tokens are still read from it
            stream.x = stream.x[:, : stream.prefix].clone()
