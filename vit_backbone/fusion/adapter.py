"""Named token streams of different widths and lengths to one sequence."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..vit.dense import Dense


@dataclass(frozen=True)
class TokenSequence:
    """Streams follow each other in the adapter's order, and padding stays where its stream had it."""

    tokens: Tensor  # [batch, L, dim], zero at padding
    mask: Tensor  # [batch, L], True for real tokens
    spans: dict[str, slice]

    def __getitem__(self, stream: str) -> Tensor:
        if stream not in self.spans:
            raise InputError(f"This sequence has no stream {stream!r}, only {', '.join(self.spans)}.")
        return self.tokens[:, self.spans[stream]]

    def split(self, output: Tensor) -> dict[str, Tensor]:
        """A transformer's output [batch, L, any width], as streams."""
        if output.shape[:2] != self.mask.shape:
            raise InputError(f"output must start with {list(self.mask.shape)}, not {list(output.shape)}.")
        return {stream: output[:, span] for stream, span in self.spans.items()}


class TokenAdapter(nn.Module):
    """Projects each stream to `dim` and adds its type embedding. `inputs` maps names to widths."""

    def __init__(self, dim: int, inputs: Mapping[str, int]) -> None:
        super().__init__()
        if not inputs or any(not isinstance(width, int) or width < 1 for width in inputs.values()):
            raise InputError(f"inputs must map each stream's name to its width, not {inputs!r}.")
        if dotted := [name for name in inputs if "." in name]:
            raise InputError(f"Stream {dotted[0]!r} needs a name without a dot.")
        self.inputs = dict(inputs)
        # Parameters are keyed by stream name, so a checkpoint cannot load into the wrong stream.
        self.projections = nn.ModuleDict({f"{name}_stream": Dense(w, dim) for name, w in inputs.items()})
        self.types = nn.ParameterDict({f"{name}_stream": 0.02 * torch.randn(dim) for name in inputs})

    def forward(
        self, streams: Mapping[str, Tensor], masks: Mapping[str, Tensor] | None = None
    ) -> TokenSequence:
        """Streams are [batch, length, width], or [batch, cameras, length, width]. Any may be left out."""
        masks = masks or {}
        self._check(streams, masks)
        parts, flags, spans, start = [], [], {}, 0
        for name in filter(streams.__contains__, self.inputs):
            x, key = streams[name].flatten(1, -2), f"{name}_stream"
            real = (
                masks[name].flatten(1).bool().to(x.device)
                if name in masks
                else x.new_ones(x.shape[:2]).bool()
            )
            padding = ~real[..., None]
            x = self.projections[key](x.masked_fill(padding, 0)) + self.types[key]  # padding may hold NaN
            parts.append(x.masked_fill(padding, 0))
            flags.append(real)
            spans[name], start = slice(start, start + x.shape[1]), start + x.shape[1]
        return TokenSequence(torch.cat(parts, 1), torch.cat(flags, 1), spans)

    def _check(self, streams: Mapping[str, Tensor], masks: Mapping[str, Tensor]) -> None:
        if not streams:
            raise InputError(f"Give at least one of the streams {', '.join(self.inputs)}.")
        for name, x in streams.items():
            if name not in self.inputs:
                raise InputError(f"Unknown stream {name!r}. The adapter has {', '.join(self.inputs)}.")
            if x.ndim < 3 or x.shape[-1] != self.inputs[name] or not x.is_floating_point():
                raise InputError(
                    f"Stream {name!r} must be floats [batch, length, {self.inputs[name]}], "
                    f"not {x.dtype} {list(x.shape)}."
                )
        if len({len(x) for x in streams.values()}) > 1:
            raise InputError(f"The streams' batch sizes differ: { {n: len(x) for n, x in streams.items()} }.")
        for name, mask in masks.items():
            if name not in streams:
                raise InputError(f"There is a mask for stream {name!r}, but no such stream.")
            if mask.shape != streams[name].shape[:-1] or mask.is_floating_point():
                raise InputError(
                    f"The mask of stream {name!r} must be bool {list(streams[name].shape[:-1])}, True for "
                    f"real tokens, not {mask.dtype} {list(mask.shape)}."
                )
