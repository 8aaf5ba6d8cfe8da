"""Cameras, a driving command and the ego state to waypoints."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import InputError
from ...geometry.frame import Frame
from ..backbones.features import ImageBackbone
from ..bev.augmentation import fit
from ..cameras.encoder import MultiCameraEncoder
from .adapter import Stream, TokenAdapter
from .navigation import CommandEncoder, EgoStateEncoder
from .reducers import TokenPooling

STEPS, STEP_SECONDS = 6, 0.5
STREAMS = ("vision", "navigation", "ego_state")
_STEP_METRES = 3.0  # the usual distance between waypoints


@dataclass(frozen=True)
class PlannerSpec:
    """docs/reference/planning.md describes each field."""

    streams: tuple[str, ...] = STREAMS
    image_size: tuple[int, int] = (224, 448)
    dim: int = 256
    layers: int = 2
    heads: int = 4
    pool: int = 1
    state_dropout: float = 0.1

    def __post_init__(self) -> None:
        for name in ("streams", "image_size"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if not self.streams or not set(self.streams) <= set(STREAMS):
            raise InputError(f"streams must list some of {STREAMS}, not {self.streams}.")
        if self.dim % self.heads:
            raise InputError(f"heads ({self.heads}) must divide dim ({self.dim}).")


class Planner(nn.Module):
    """The cameras' global query is the ego query. It joins the streams, and its output gives the path."""

    def __init__(self, backbone: ImageBackbone | None, spec: PlannerSpec) -> None:
        super().__init__()
        if (backbone is None) == ("vision" in spec.streams):
            raise InputError("A planner needs a backbone if it has the stream 'vision', and None if not.")
        self.spec, dim = spec, spec.dim
        self.encoder: MultiCameraEncoder | None = None
        if backbone is not None:
            self.encoder = MultiCameraEncoder(backbone, dim, cameras=(), rays=True, global_query=True)
        self.blind_query = None if backbone else nn.Parameter(0.02 * torch.randn(1, 1, dim))
        self.pool = TokenPooling(spec.pool)
        self.command = CommandEncoder(dim) if "navigation" in spec.streams else None
        self.state = EgoStateEncoder(dim) if "ego_state" in spec.streams else None
        self.adapter = TokenAdapter(dim, dict.fromkeys(("query", *spec.streams), dim))
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(
                dim, spec.heads, 4 * dim, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(spec.layers)
        )
        self.head = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, dim), nn.GELU(), nn.Linear(dim, 2 * STEPS)
        )

    def forward(
        self, frames: Sequence[Frame], commands: Sequence[str | int], states: Sequence[np.ndarray | None]
    ) -> Tensor:
        """Waypoints [batch, 6, 2] in the ego frame, 0.5 s apart. A state may be None."""
        return self._plan(self._visual_streams(frames), commands, states)

    def alternatives(self, frame: Frame, commands: Sequence[str], state: np.ndarray | None) -> Tensor:
        """One frame's waypoints under each command, for one pass of the backbone."""
        count = len(commands)
        seen: dict[str, Stream] = {
            name: [stream[0]] * count for name, stream in self._visual_streams([frame]).items()
        }
        return self._plan(seen, commands, [state] * count)

    def _visual_streams(self, frames: Sequence[Frame]) -> dict[str, Stream]:
        if self.encoder is None:
            assert self.blind_query is not None
            return {"query": self.blind_query.expand(len(frames), -1, -1)}
        cameras = self.encoder.encode_frames([fit(frame, self.spec.image_size) for frame in frames])
        assert cameras.query is not None
        return {"query": cameras.query[:, None], "vision": self.pool(cameras)}

    def _plan(
        self, seen: dict[str, Stream], commands: Sequence[str | int], states: Sequence[np.ndarray | None]
    ) -> Tensor:
        streams, masks = dict(seen), {}
        if self.command is not None:
            streams["navigation"] = self.command(commands)
        if self.state is not None:
            # Masked rather than left out, so that every parameter has a gradient in every batch.
            known = torch.tensor([state is not None for state in states])
            if self.training:
                known &= torch.rand(len(known)) >= self.spec.state_dropout
            values = np.array([np.zeros(3) if state is None else state for state in states])
            streams["ego_state"], masks["ego_state"] = self.state(torch.from_numpy(values)), known[:, None]
        sequence = self.adapter(streams, masks)
        # The few tokens that are not visual read each other and the whole sequence, so the cost is linear.
        x = torch.cat([sequence[name] for name in sequence.slots if name != "vision"], 1)
        real = torch.cat(
            [sequence.mask.gather(1, at) for n, at in sequence.slots.items() if n != "vision"], 1
        )
        for layer in self.layers:
            x = layer(x, sequence.tokens, tgt_key_padding_mask=~real, memory_key_padding_mask=~sequence.mask)
        return _STEP_METRES * self.head(x[:, 0]).float().view(-1, STEPS, 2).cumsum(1)
