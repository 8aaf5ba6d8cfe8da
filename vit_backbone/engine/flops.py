"""Makes mmengine's and torch's operation counters include attention, which both leave out on a CPU."""

import math
from contextlib import suppress
from typing import Any

from mmengine.analysis.jit_handles import get_shape

from ..internals import register_cpu_attention_flops
from .internals import register_flop_handle


def _multiplications(queries: Any, keys: Any, values: Any) -> int:
    """Of the scores, and of their product with the values. The shapes are [..., tokens, head width]."""
    return math.prod(queries[:-1]) * keys[-2] * (queries[-1] + values[-1])


def install() -> None:
    # mmengine counts a multiplication with its addition as one operation, and torch as two.
    register_flop_handle(
        "aten::scaled_dot_product_attention", lambda inputs, _: _multiplications(*map(get_shape, inputs[:3]))
    )
    with suppress(ImportError, AttributeError, RuntimeError):  # torch has no such kernel yet, or counts it
        register_cpu_attention_flops(lambda q, k, v, *_, **__: 2 * _multiplications(q, k, v))
