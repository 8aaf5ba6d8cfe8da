"""Named token streams of different widths and lengths to one sequence."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import InputError
from ...tensors import upload
from ...vit.speed.linear import QuickLinear
from .sequence import TokenSequence

Stream = Tensor | Sequence[Tensor | None]


class TokenAdapter(nn.Module):
    """Joins named streams into one sequence: each is projected to `dim`, and gets its type embedding.

    Args:
        dim: The sequence's width.
        inputs: Each stream's name and width, in the sequence's order.
        padding: The side on which shorter samples are padded, "right" or "left".
        causal: The streams that the prefix pattern keeps causal; by default "action" or "actions".
        unchanged: Streams that get no projection and no type, such as a language model's own embeddings.
            The sequence takes their dtype.
        max_length: A longer sequence is refused.
        token_norm: Scale each projected token to this length, such as a `TextEncoder`'s `norm`.
    """

    def __init__(
        self,
        dim: int,
        inputs: Mapping[str, int],
        *,
        padding: str = "right",
        causal: Sequence[str] | None = None,
        unchanged: Sequence[str] = (),
        max_length: int = 131_072,
        token_norm: float | None = None,
    ) -> None:
        super().__init__()
        if not inputs or any(not isinstance(width, int) or width < 1 for width in inputs.values()):
            raise InputError(f"inputs must map each stream's name to its width, not {inputs!r}.")
        if dotted := [name for name in inputs if "." in name]:
            raise InputError(f"Stream {dotted[0]!r} needs a name without a dot.")
        if padding not in ("left", "right"):
            raise InputError(f"padding must be 'left' or 'right', not {padding!r}.")
        if token_norm is not None and not token_norm > 0:
            raise InputError(f"token_norm must be a positive number or None, not {token_norm!r}.")
        self.dim, self.inputs, self.padding = dim, dict(inputs), padding
        self.max_length, self.token_norm = max_length, token_norm
        self.causal = self._known({"action", "actions"} & set(inputs) if causal is None else causal)
        unchanged = self._known(unchanged)
        if wrong := [name for name in unchanged if inputs[name] != dim]:
            raise InputError(f"Stream {wrong[0]!r} is unchanged, so its width must be dim, {dim}.")
        # Parameters are keyed by stream name, so a checkpoint cannot load into the wrong stream.
        widths = {f"{name}_stream": width for name, width in inputs.items() if name not in unchanged}
        self.projections = nn.ModuleDict({key: QuickLinear(width, dim) for key, width in widths.items()})
        self.types = nn.ParameterDict({key: 0.02 * torch.randn(dim) for key in widths})

    def forward(
        self, streams: Mapping[str, Stream | None], masks: Mapping[str, Tensor] | None = None
    ) -> TokenSequence:
        """A stream is [batch, length, width], [batch, cameras, length, width], or a list with
        [length, width] or None for each sample. Any stream may be left out."""
        given = self._padded(streams, masks or {})
        lengths = {name: real.shape[1] for name, (_, real) in given.items()}
        if sum(lengths.values()) > self.max_length:
            longest = max(lengths, key=lengths.__getitem__)
            raise InputError(
                f"The sequence has {sum(lengths.values())} tokens, past max_length={self.max_length}. "
                f"Stream {longest!r} has {lengths[longest]}: shorten it, for example with TokenPooling."
            )
        tokens = self._tokens(given)
        mask = torch.cat([real for _, real in given.values()], 1)
        kinds = torch.cat(
            [
                torch.full((n,), list(self.inputs).index(name), device=mask.device)
                for name, n in lengths.items()
            ]
        )
        order = (mask if self.padding == "left" else ~mask).to(torch.uint8).argsort(dim=1, stable=True)
        mask = mask.gather(1, order)
        type_ids = kinds[order].masked_fill(~mask, -1)
        causal = torch.zeros_like(mask)
        for name in self.causal:
            causal |= type_ids == list(self.inputs).index(name)
        counts = torch.stack([real.sum(1) for _, real in given.values()], 1)
        stops = counts.cumsum(1) + (self.padding == "left") * (~mask).sum(1, keepdim=True)
        return TokenSequence(
            tokens=tokens.gather(1, order[..., None].expand_as(tokens)),
            mask=mask,
            type_ids=type_ids,
            position_ids=(mask.cumsum(1) - 1) * mask,
            spans=dict(zip(given, torch.stack([stops - counts, stops], -1).unbind(1))),
            slots=dict(zip(given, order.argsort(1).split(list(lengths.values()), 1))),
            causal=causal,
        )

    def _tokens(self, given: dict[str, tuple[Tensor, Tensor]]) -> Tensor:
        parts = {name: self._embed(name, x, real) for name, (x, real) in given.items()}
        unchanged = [x for name, x in parts.items() if f"{name}_stream" not in self.types]
        tokens = torch.cat(list(parts.values()), 1)
        if torch.is_grad_enabled():
            # A stream that is left out joins with no tokens. DDP waits for a gradient for every parameter.
            for name in [name for name in self.inputs if name not in given]:
                empty = tokens.new_zeros(len(tokens), 0, self.inputs[name])
                tokens = torch.cat([tokens, self._embed(name, empty, empty[..., 0].bool()).to(tokens)], 1)
        return tokens.to(unchanged[0].dtype) if unchanged else tokens

    def _embed(self, name: str, x: Tensor, real: Tensor) -> Tensor:
        x, key = x.masked_fill(~real[..., None], 0), f"{name}_stream"  # padding may hold NaN
        if key not in self.projections:
            return x
        x = self.projections[key](x.to(self.types[key].dtype)) + self.types[key]
        if self.token_norm is not None:
            x = (F.normalize(x.float(), dim=-1) * self.token_norm).to(x.dtype)
        return x.masked_fill(~real[..., None], 0)

    def _known(self, names: object) -> list[str]:
        listed = [names] if isinstance(names, str) else list(names)  # type: ignore[call-overload]
        if unknown := [name for name in listed if name not in self.inputs]:
            raise InputError(f"Unknown stream {unknown[0]!r}. The adapter has {', '.join(self.inputs)}.")
        return listed

    def _padded(
        self, streams: Mapping[str, Stream | None], masks: Mapping[str, Tensor]
    ) -> dict[str, tuple[Tensor, Tensor]]:
        """Each given stream as [batch, length, width] and its mask, in the adapter's order."""
        self._known(streams)
        for name in masks:
            if not isinstance(streams.get(name), Tensor):
                raise InputError(f"There is a mask for stream {name!r}, but that stream is not a tensor.")
        given = {name: stream for name in self.inputs if (stream := streams.get(name)) is not None}
        tensors = [x for s in given.values() for x in ([s] if isinstance(s, Tensor) else s)]
        like = next((x for x in tensors if isinstance(x, Tensor)), None)
        if like is None:
            raise InputError(f"Give at least one of the streams {', '.join(self.inputs)}, as tensors.")
        padded = {
            name: self._from_tensor(name, stream, masks.get(name))
            if isinstance(stream, Tensor)
            else self._from_list(name, stream, like)
            for name, stream in given.items()
        }
        if len(set((sizes := {name: len(x) for name, (x, _) in padded.items()}).values())) > 1:
            raise InputError(f"The streams' batch sizes differ: {sizes}.")
        return padded

    def _from_tensor(self, name: str, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        self._check(name, x, (3, 4), "[batch, length, ")
        if mask is None:
            mask = x.new_ones(x.shape[:-1], dtype=torch.bool)
        if not isinstance(mask, Tensor) or mask.shape != x.shape[:-1] or mask.is_floating_point():
            raise InputError(
                f"The mask of stream {name!r} must be a bool tensor {list(x.shape[:-1])}, True for real "
                f"tokens, not {_described(mask)}."
            )
        return x.flatten(1, -2), upload(mask.flatten(1), x.device, torch.bool)

    def _from_list(self, name: str, samples: Sequence[Tensor | None], like: Tensor) -> tuple[Tensor, Tensor]:
        like = next((x for x in samples if isinstance(x, Tensor)), like)
        rows = [like.new_zeros(0, self.inputs[name]) if x is None else x for x in samples]
        if not rows:
            raise InputError(f"Stream {name!r} is an empty list. Give a tensor or None for each sample.")
        for x in rows:
            self._check(name, x, (2,), "or None for each sample, [length, ")
        lengths = torch.tensor([len(x) for x in rows])
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        starts = (lengths.cumsum(0) - lengths)[:, None]
        places = (starts + torch.arange(mask.shape[1])) * mask  # padding repeats the first token
        joined = torch.cat(rows)
        return joined[upload(places, joined.device)], upload(mask, joined.device)

    def _check(self, name: str, x: Tensor, ranks: tuple[int, ...], form: str) -> None:
        width = self.inputs[name]
        if not (isinstance(x, Tensor) and x.ndim in ranks and x.shape[-1] == width and x.is_floating_point()):
            raise InputError(f"Stream {name!r} must be floats {form}{width}], not {_described(x)}.")


def _described(value: object) -> str:
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
