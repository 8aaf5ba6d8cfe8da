"""A forward pass that merges tokens and attends sparsely, as a `Speed` allows."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from ...internals import as_constant
from ...tensors import is_capturing
from ..block import Block
from ..checks import check_blocks, check_images
from ..encoder import Encoder
from ..extra import extra_for_each_image
from ..tokens import Tokens, split_tokens
from . import cpu
from .block import is_cpu_inference
from .merging import MergedImages, merge_within_budget
from .modes import Speed
from .openvino import engine


def encode(
    vit: Encoder,
    speed: Speed,
    images: Tensor,
    blocks: Sequence[int],
    extra: Tensor | None,
    extra_block: int,
    extra_mask: Tensor | None,
    in_openvino: bool,
) -> Tokens:
    """`Encoder.forward`, with less work. Every patch of the grid comes back."""
    check_images(images)
    images = images.view([as_constant(side) for side in images.shape])  # symbolic counts compile for minutes
    spec, lead, cameras = vit.spec, images.shape[:-3], images.shape[1] if images.ndim == 5 else 1
    blocks, joining = (
        check_blocks(blocks, spec),
        extra_for_each_image(extra, extra_block, extra_mask, lead, spec),
    )
    parts = _embed_in_parts(vit, images)
    grid, patches = parts[0].context.grid, parts[0].context.patches
    speed = speed.for_image(patches, cpu.BFLOAT16 and is_cpu_inference(vit, images))
    shares = speed.shares(cameras * patches, spec.depth)
    plan_at = {0, *shares, *[end + 1 for end in spec.quarter_ends]} if speed.keys else set()
    # OpenVINO runs all the blocks between two of these at once.
    pauses = {0, *shares, *plan_at, *[index + 1 for index in blocks], 0 if joining is None else joining.block}
    starts = [index for index in range(spec.depth) if index in pauses or not in_openvino]

    outputs = {}
    for start, stop in zip(starts, [*starts[1:], spec.depth]):
        norm = cast(Block, vit.blocks[start]).norm1.forward  # not a call that its hooks should see
        if start in shares:
            merge_within_budget(parts, norm, shares[start], cameras)
        for part in parts:
            if joining is not None and start == joining.block:
                part.join(joining.of_images(part.images))
            if start in plan_at:
                part.plan_attention(norm, speed.keys[len(speed.keys) * start // spec.depth])
            if not in_openvino:
                part.x = vit.run_blocks(part.x, part.context, start, stop)
        if in_openvino:
            engine.run_blocks(vit, speed, parts, start, stop, is_rig=cameras > 1)
        if stop - 1 in blocks or stop == spec.depth:
            outputs[stop - 1] = torch.cat([part.unmerged() for part in parts])
    groups = [part.token_of_patch for part in parts if part.token_of_patch is not None]
    del parts, part  # to make room for the final norm
    tokens = split_tokens(outputs, vit.norm, blocks, spec, grid, lead, joining)
    return tokens._replace(groups=torch.cat(groups).unflatten(0, lead) if groups else None)


def _embed_in_parts(vit: Encoder, images: Tensor) -> list[MergedImages]:
    """On a CPU each image is a part, so that it can keep its own number of tokens. Elsewhere all are one."""
    alone, images = images.device.type == "cpu" and not is_capturing(), images.flatten(0, -4)
    together = vit.embed(images) if vit.training or not alone else None  # a hybrid's stem has batch norm
    parts = []
    for span in [slice(index, index + 1) for index in range(len(images))] if alone else [slice(None)]:
        x, context = (together[0][span], together[1].of_images(span)) if together else vit.embed(images[span])
        parts.append(MergedImages(span, x, context, vit.spec.prefix_length))
    return parts
