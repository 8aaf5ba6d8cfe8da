"""Training a language model to answer with action tokens, and getting its answer."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import InputError
from .actions import ActionTokenizer
from .adapter import Stream, TokenAdapter
from .language import Reading, in_eval_mode
from .sequence import TokenSequence

Streams = Mapping[str, Stream | None]
Masks = Mapping[str, Tensor] | None


class ActionDecoder(nn.Module):
    """An output layer over the action ids alone, so that a language model can answer nothing else.

    The language model is an argument of each call and no part of this module, so the state dict stays
    small when it is frozen. It is a causal model of transformers, with or without its text head,
    or peft's wrapper of one.

    Args:
        adapter: It has the language model's width. Its last stream is the actions, at the tokenizer's width.
        tokenizer: Turns trajectories into ids.
    """

    def __init__(self, adapter: TokenAdapter, tokenizer: ActionTokenizer) -> None:
        super().__init__()
        self.stream, width = list(adapter.inputs.items())[-1]
        if len(adapter.inputs) < 2 or self.stream not in adapter.causal:
            raise InputError(
                f"The adapter's streams must end with the actions, and they end with {self.stream!r}. "
                "Put the prompt's streams first, then one that is named 'action' or listed in `causal`."
            )
        if width != tokenizer.embedding.embedding_dim:
            raise InputError(
                f"Stream {self.stream!r} has width {width}. Build the ActionTokenizer with dim={width}."
            )
        self.adapter, self.tokenizer = adapter, tokenizer
        self.head = nn.Linear(adapter.dim, tokenizer.embedding.num_embeddings)
        nn.init.zeros_(self.head.weight)  # a language model's states can be large
        nn.init.zeros_(self.head.bias)

    def logits(self, model: Any, prompt: Streams, ids: Tensor, masks: Masks = None) -> Tensor:
        """[batch, n, bins]: the scores of each of `ids` [batch, n], from the prompt and the ids before it."""
        sequence = self._join(prompt, masks, self.tokenizer.embed(ids))
        answer = torch.zeros_like(sequence.mask).scatter(1, sequence.slots[self.stream], True)
        hidden = Reading(model, keep_cache=False).start(sequence.tokens, sequence.mask, answer)
        before = sequence.slots[self.stream][..., None] - 1
        return self._scores(hidden.gather(1, before.expand(-1, -1, hidden.shape[2])), first=0)

    def loss(
        self,
        model: Any,
        prompt: Streams,
        trajectories: Tensor,
        masks: Masks = None,
        *,
        spread: float = 0.0,
        clip: bool = False,
    ) -> Tensor:
        """The mean cross-entropy of the ids of `trajectories` [batch, steps, D], and of no other token.

        With `spread`, each target is a bell of that many bins, so that a near miss costs less than a far one.
        With `clip`, a value outside the tokenizer's range counts as the nearest bin.
        """
        ids = self.tokenizer.encode(trajectories, clip=clip)
        logits = self.logits(model, prompt, ids, masks).flatten(0, 1)
        if spread <= 0:
            return F.cross_entropy(logits, ids.flatten())
        apart = torch.arange(self.tokenizer.bins, device=ids.device) - ids.flatten()[:, None]
        return F.cross_entropy(logits, (-0.5 * (apart / spread) ** 2).softmax(-1))

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """The same as `loss`, for wrappers such as DistributedDataParallel."""
        return self.loss(*args, **kwargs)

    @torch.no_grad()
    def generate(self, model: Any, prompt: Streams, steps: int, masks: Masks = None) -> Tensor:
        """Trajectories [batch, steps, D], from the likeliest id at each turn. The prompt is read once."""
        if steps < 1:
            raise InputError(f"steps must be 1 or more, not {steps}.")
        sequence = self._join(prompt, masks)
        # Padding goes to the left: after the prompt, it would use up a model's sliding window.
        mask, order = sequence.mask.to(torch.uint8).sort(dim=1, stable=True)
        tokens = sequence.tokens.gather(1, order[..., None].expand_as(sequence.tokens))
        with in_eval_mode(model):
            return self.tokenizer.decode(self._greedy_ids(model, tokens, mask.bool(), steps))

    def _greedy_ids(self, model: Any, tokens: Tensor, mask: Tensor, steps: int) -> Tensor:
        reading, total = Reading(model, keep_cache=True), steps * self.tokenizer.axes
        hidden = reading.start(tokens, mask, answer=torch.zeros_like(mask), to_come=total)
        ids = self._scores(hidden[:, -1:], first=0).argmax(-1)
        for count in range(1, total):
            hidden = reading.step(self.adapter({self.stream: self.tokenizer.embed(ids)[:, -1:]}).tokens)
            ids = torch.cat([ids, self._scores(hidden, first=count).argmax(-1)], 1)
        return ids

    def _join(self, prompt: Streams, masks: Masks, actions: Tensor | None = None) -> TokenSequence:
        if prompt.get(self.stream) is not None or self.stream in (masks or {}):
            raise InputError(
                f"Leave stream {self.stream!r} out of the prompt and the masks: the decoder adds it."
            )
        sequence = self.adapter({**prompt, self.stream: actions}, masks)
        if not (sequence.mask.sum(1) > (0 if actions is None else actions.shape[1])).all():
            raise InputError(
                "A sample's prompt is empty. Give it at least one token for its actions to follow."
            )
        return sequence

    def _scores(self, hidden: Tensor, first: int) -> Tensor:
        """States [batch, n, dim] to the scores of the ids from number `first` on, each within its axis."""
        scores = self.head(hidden.to(self.head.weight.dtype)).unflatten(-1, (self.tokenizer.axes, -1))
        places = torch.arange(hidden.shape[1], device=hidden.device)
        return scores[:, places, (places + first) % self.tokenizer.axes].float()
