"""Running mmcv's ops in float32 under mixed precision. None of its kernels has a bfloat16 version."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from ...tensors import full_precision, widened


def in_float32(op: Callable[..., Any], narrow: Collection[torch.dtype]) -> Callable[..., Any]:
    """`op`, given float32 copies of its tensors of the `narrow` dtypes, with autocast off.

    An op may write its result into any of its arguments, so each copy is written back.
    """

    @functools.wraps(op)
    def widening(*args: Any, **kwargs: Any) -> Any:
        tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        if not tensors:
            return op(*args, **kwargs)
        copies = {id(x): x.detach().float() for x in tensors if x.dtype in narrow}
        with full_precision(tensors[0].device):
            result = op(
                *(copies.get(id(x), x) for x in args), **{k: copies.get(id(x), x) for k, x in kwargs.items()}
            )
        for x in tensors:
            if id(x) in copies and copies[id(x)].numel() == x.numel() and 0 not in x.stride():
                x.data.copy_(copies[id(x)].reshape(x.shape))  # unseen by autograd, as a kernel's write is
        return result

    return widening


@functools.cache
def keep_locations_precise() -> None:
    """Deformable attention rounds its locations to its values' dtype, which moves them by part of a cell."""
    from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction

    apply = MultiScaleDeformableAttnFunction.apply
    MultiScaleDeformableAttnFunction.apply = staticmethod(
        lambda value, *others: apply(widened(value), *others).to(value.dtype)
    )
