"""A batch of joined streams, and the attention masks that go with it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...errors import InputError

PATTERNS = ("full", "causal", "prefix")
MAX_MASK_CELLS = 2**32
IGNORED = -100  # the label that torch's cross-entropy skips


@dataclass(frozen=True)
class TokenSequence:
    """The joined streams. `sequence[name]` gives one stream's tokens back.

    A sample's real tokens are contiguous and in the adapter's order, with all padding on one side.
    """

    tokens: Tensor  # [batch, L, dim], zero at padding
    mask: Tensor  # [batch, L], True for real tokens
    type_ids: Tensor  # [batch, L]: the stream's index in the adapter's `inputs`; -1 at padding
    position_ids: Tensor  # [batch, L]: 0 at a sample's first real token, and at padding
    spans: dict[str, Tensor]  # [batch, 2]: where each sample's stream starts and stops
    slots: dict[str, Tensor]  # [batch, length]: where each given token went
    causal: Tensor  # [batch, L], True for the tokens that the prefix pattern keeps causal

    def __getitem__(self, stream: str) -> Tensor:
        return self._take(self.tokens, stream)

    def labels(self, stream: str, ids: Tensor) -> Tensor:
        """[batch, L] for a transformers model's `labels`: `ids` at the stream's real tokens, else -100."""
        slots = self._slots(stream)
        if ids.shape != slots.shape or ids.is_floating_point():
            raise InputError(
                f"ids must be integers {list(slots.shape)}, like stream {stream!r}, not {list(ids.shape)}."
            )
        labels = torch.full_like(self.type_ids, IGNORED).scatter(1, slots, ids.to(self.type_ids))
        return labels.masked_fill(~self.mask, IGNORED)

    def split(self, output: Tensor) -> dict[str, Tensor]:
        """A transformer's output [batch, L, any width], laid out as each stream came in. Padding is zero."""
        if output.ndim != 3 or output.shape[:2] != self.mask.shape:
            raise InputError(f"output must be {[*self.mask.shape, 'width']}, not {list(output.shape)}.")
        output = output.masked_fill(~self.mask[..., None], 0)
        return {stream: self._take(output, stream) for stream in self.slots}

    def sdpa_mask(self, pattern: str = "full") -> Tensor:
        """Bool [batch, 1, L, L] for scaled_dot_product_attention: True where a row may attend."""
        if pattern not in PATTERNS:
            raise InputError(f"pattern must be one of {PATTERNS}, not {pattern!r}.")
        self._check_cells(1)
        index = torch.arange(self.mask.shape[1], device=self.mask.device)
        allowed = self.mask[:, None] & self.mask[..., None]
        if pattern == "causal":
            allowed &= index <= index[:, None]
        elif pattern == "prefix":
            allowed &= ~self.causal[:, None] | (self.causal[..., None] & (index <= index[:, None]))
        return (allowed | (index == index[:, None]))[:, None]  # a row with nothing to see would give NaN

    def transformer_mask(self, pattern: str = "full", *, heads: int) -> Tensor:
        """Bool [batch * heads, L, L] for nn.Transformer and nn.MultiheadAttention: True where it may not."""
        self._check_cells(heads)
        return (~self.sdpa_mask(pattern)[:, 0]).repeat_interleave(heads, 0)

    def additive_mask(self, pattern: str = "full") -> Tensor:
        """[batch, 1, L, L] in the tokens' dtype, for the `attention_mask` of a transformers model."""
        blocked = ~self.sdpa_mask(pattern)
        return self.tokens.new_zeros(blocked.shape).masked_fill(blocked, torch.finfo(self.tokens.dtype).min)

    def _slots(self, stream: str) -> Tensor:
        if stream not in self.slots:
            raise InputError(f"This sequence has no stream {stream!r}, only {', '.join(self.slots)}.")
        return self.slots[stream]

    def _take(self, values: Tensor, stream: str) -> Tensor:
        return values.gather(1, self._slots(stream)[..., None].expand(-1, -1, values.shape[2]))

    def _check_cells(self, copies: int) -> None:
        if copies * self.mask.numel() * self.mask.shape[1] > MAX_MASK_CELLS:
            longest = max(self.slots, key=lambda stream: self.slots[stream].shape[1])
            raise InputError(
                f"An attention mask for {list(self.mask.shape)} tokens is past the limit of "
                f"{MAX_MASK_CELLS:,} cells. Shorten stream {longest!r}, or use `mask` alone."
            )
