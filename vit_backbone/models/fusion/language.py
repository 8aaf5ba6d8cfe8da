"""Running a language model of transformers on embeddings."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import InputError

_PROMPT_METHODS = ("PROMPT_TUNING", "P_TUNING", "PREFIX_TUNING")  # of peft


def import_transformers() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise InputError('Text needs transformers. In the checkout, run: pip install ".[text]"') from error
    return transformers


def check_context(length: int, config: Any) -> None:
    """Past its context, a model with learned positions fails obscurely, and one with rotations rambles."""
    limit = getattr(config.get_text_config(), "max_position_embeddings", None) or length
    if length > limit:
        raise InputError(
            f"The prompt and its answer have {length:,} tokens, past the language model's context of "
            f"{limit:,}. Use fewer visual tokens, or a shorter text."
        )


def additive_mask(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    """Bool [batch, queries, keys] as the `attention_mask` that transformers applies unchanged."""
    zeros = torch.zeros_like(allowed, dtype=dtype)
    return zeros.masked_fill(~allowed, torch.finfo(dtype).min)[:, None]


@contextmanager
def in_eval_mode(model: nn.Module) -> Iterator[None]:
    """In training mode, dropout would be on, and gradient checkpointing would turn the cache off."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


class Reading:
    """One batch on its way through a language model, whose text head is skipped.

    Args:
        model: A model of transformers, with or without its text head, or peft's wrapper of one.
        keep_cache: Whether more tokens will follow the first call's.
    """

    def __init__(self, model: Any, keep_cache: bool) -> None:
        is_peft = hasattr(model, "get_base_model")
        self.tuned = model if is_peft and model.active_peft_config.is_prompt_learning else None
        self.body = (model.get_base_model() if is_peft else model).base_model
        self.keep_cache, self.cache = keep_cache, None
        self.mask = torch.empty(0)  # [batch, all tokens so far], True for the real ones
        # transformers is renaming this argument, one model after another.
        arguments = inspect.signature(self.body.forward).parameters
        self.cache_name = "cache" if "cache" in arguments else "past_key_values"

    def start(self, tokens: Tensor, mask: Tensor, answer: Tensor, to_come: int = 0) -> Tensor:
        """The last layer's states [batch, L, dim]. No token sees a later one that `answer` marks.

        Args:
            tokens: [batch, L, dim].
            mask: [batch, L], True for real tokens.
            answer: [batch, L], True for the tokens that follow the prompt.
            to_come: How many more tokens must fit into the model's context.
        """
        table, length = self.body.get_input_embeddings().weight, tokens.shape[1]
        if table.shape[1] != tokens.shape[2]:
            raise InputError(
                f"The language model has width {table.shape[1]}. Give the TokenAdapter that dim."
            )
        tokens, learned = self._with_learned_prompt(tokens.to(table.dtype))
        self.mask, answer = F.pad(mask, (learned, 0), value=True), F.pad(answer, (learned, 0))
        check_context(int(self.mask.sum(1).max()) + to_come, self.body.config)
        attention = self.mask.long()
        if any(getattr(part, "is_causal", True) is False for part in self.body.get_decoder().modules()):
            # PaliGemma reads its prompt in both directions, and left alone would so read the answer.
            index = torch.arange(self.mask.shape[1], device=mask.device)
            allowed = self.mask[:, None] & (~answer[:, None] | (index <= index[:, None]))
            attention = additive_mask(allowed[:, -tokens.shape[1] :], table.dtype)
        return self._run(tokens, attention)[:, -length:]

    def step(self, token: Tensor) -> Tensor:
        """The state of one more token for each sample, [batch, 1, dim]."""
        self.mask = F.pad(self.mask, (0, 1), value=True)
        return self._run(token.to(self.body.get_input_embeddings().weight.dtype), self.mask.long())

    def _with_learned_prompt(self, tokens: Tensor) -> tuple[Tensor, int]:
        """peft adds its virtual tokens only in a call that ignores positions, so they are added here."""
        if self.tuned is None:
            return tokens, 0
        config = self.tuned.active_peft_config
        if config.peft_type not in _PROMPT_METHODS:
            raise InputError(
                f"peft's {config.peft_type} is not supported. Use LoRA or one of {_PROMPT_METHODS}."
            )
        learned = self.tuned.get_prompt(len(tokens))
        if config.peft_type == "PREFIX_TUNING":
            self.cache = learned
            return tokens, config.num_virtual_tokens
        return torch.cat([learned.to(tokens), tokens], 1), learned.shape[1]

    def _run(self, tokens: Tensor, attention: Tensor) -> Tensor:
        use_cache = self.keep_cache or self.cache is not None
        out = self.body(
            inputs_embeds=tokens,
            attention_mask=attention,
            position_ids=(self.mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :],
            use_cache=use_cache,
            **{self.cache_name: self.cache},
        )
        self.cache = out.get("cache", out.get("past_key_values"))
        if use_cache and (self.cache is None or self.cache.get_seq_length() != self.mask.shape[1]):
            raise InputError(
                "The language model did not keep its cache. Give a causal model of transformers, and for "
                "prefix tuning turn gradient checkpointing off."
            )
        return out.last_hidden_state
