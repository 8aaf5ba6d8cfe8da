"""Sentences as a language model's own token embeddings."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import InputError
from .language import import_transformers


class TextEncoder(nn.Module):
    """Texts to a language model's own embeddings: a list with [length, width] for each text.

    Args:
        tokenizer: A Hugging Face tokenizer.
        embedding: Its model's table, `model.get_input_embeddings()`.
    """

    def __init__(self, tokenizer: Any, embedding: nn.Embedding) -> None:
        super().__init__()
        self.tokenizer, self.embedding = tokenizer, embedding
        self.dim = embedding.embedding_dim

    @classmethod
    def from_pretrained(cls, pretrained: str) -> "TextEncoder":
        """The tokenizer and the embeddings of a language model, by hub name or folder."""
        library = import_transformers()
        try:
            tokenizer = library.AutoTokenizer.from_pretrained(pretrained, trust_remote_code=False)
            model = library.AutoModel.from_pretrained(
                pretrained, trust_remote_code=False, use_safetensors=True
            )
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load the language model {pretrained!r}: {error}"[:400]) from error
        return cls(tokenizer, model.get_input_embeddings())

    @property
    def norm(self) -> float:
        """The median length of a word's embedding, for `TokenAdapter`'s `token_norm`."""
        words = torch.arange(len(self.embedding.weight), device=self.embedding.weight.device)
        with torch.no_grad():  # through the layer, because Gemma's scales the rows of its table
            lengths = [self.embedding(part).float().norm(dim=1) for part in words.split(4096)]
        return float(torch.cat(lengths).median())

    def ids(self, text: str, *, special_tokens: bool = False) -> Tensor:
        """With `special_tokens`, a spelling such as "<|im_end|>" is that token; without, it is text."""
        if not isinstance(text, str):
            raise InputError(f"text must be a string or None for each sample, not {type(text).__name__}.")
        encoded = self.tokenizer(text, add_special_tokens=False, split_special_tokens=not special_tokens)
        return torch.tensor(encoded["input_ids"], dtype=torch.long, device=self.embedding.weight.device)

    def forward(
        self, texts: str | Sequence[str | None], *, special_tokens: bool = False
    ) -> list[Tensor | None]:
        """[length, dim] or None for each sample. In a batch without any text, each gets no tokens."""
        texts = [texts] if isinstance(texts, str) else texts
        if all(text is None for text in texts):  # so the table has a gradient, and the stream a dtype
            texts = [""] * len(texts)
        return [
            None if text is None else self.embedding(self.ids(text, special_tokens=special_tokens))
            for text in texts
        ]
