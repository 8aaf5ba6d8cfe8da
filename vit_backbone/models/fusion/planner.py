"""Cameras and other streams of tokens to waypoints."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.model import BaseModel
from torch import Tensor, nn

from ...errors import InputError
from ...geometry.frame import Frame
from ...tensors import upload
from ..backbones.any_backbone import build_image_backbone, init_nested_weights
from ..backbones.frozen import CACHE_GB
from ..bev.augmentation import fit
from ..cameras.encoder import CALIBRATION_KEYS, MultiCameraEncoder
from ..parts import Part, build_part, refuse_unread
from .adapter import TokenAdapter
from .navigation import COMMANDS, CommandEncoder, EgoStateEncoder
from .reducers import TokenPooling
from .waypoints import STEPS

_STEP_METRES = 3.0  # the usual distance between waypoints


class WaypointPlanner(BaseModel):
    """Plans six waypoints from cameras, a command and the ego state.

    The cameras' global query is the ego query. It joins the streams, and its output gives the path.

    Args:
        backbone, neck, freeze_backbone, feature_cache, feature_cache_gb, image_size: As in `BEVDetector`.
            They serve the stream "vision", and without it no backbone is built.
        streams: Each stream's name, with its encoder as a module or a dict. An encoder turns the input of its
            name into tokens [batch, length, width]; that of "vision" gets `CameraTokens`. "vision",
            "navigation" and "ego_state" have encoders of their own: list their names, or give None.
        widths: Of the streams whose tokens are not `dim` wide, unless an encoder's dict says so as its `dim`.
        dim, layers, heads: Of the transformer.
        pool: The side of the squares in which the default encoder of "vision" averages tokens.
        state_dropout: How often training hides the ego state, so that a lone frame can be planned too.
    """

    def __init__(
        self,
        backbone: Part | None = None,
        neck: Part | None = None,
        streams: Sequence[str] | Mapping[str, Part | None] = ("vision", "navigation", "ego_state"),
        *,
        widths: Mapping[str, int] | None = None,
        image_size: tuple[int, int] = (224, 448),
        dim: int = 256,
        layers: int = 2,
        heads: int = 4,
        pool: int = 1,
        state_dropout: float = 0.1,
        freeze_backbone: bool = False,
        feature_cache: str | None = None,
        feature_cache_gb: float = CACHE_GB,
        data_preprocessor: Part | None = None,
        **unread: Any,
    ) -> None:
        super().__init__(data_preprocessor)
        refuse_unread(unread, WaypointPlanner, "An encoder's own keys go in its dict in streams.")
        parts = dict(streams) if isinstance(streams, Mapping) else dict.fromkeys(streams)
        if isinstance(streams, str) or not parts or "query" in parts or set(widths or ()) - set(parts):
            raise InputError(
                "streams must name one or more, none of them 'query', and all that widths names."
            )
        if dim % heads:
            raise InputError(f"heads ({heads}) must divide dim ({dim}).")
        if pool != 1 and parts.get("vision") is not None:
            raise InputError("pool is for the default encoder of 'vision'. Leave it out beside your own.")
        self.image_size, self.state_dropout = (image_size[0], image_size[1]), state_dropout
        self.encoder = None
        if "vision" in parts:
            backbone = self.default_parts({"backbone": backbone})["backbone"]
            features = build_image_backbone(backbone, neck, freeze_backbone, feature_cache, feature_cache_gb)
            self.encoder = MultiCameraEncoder(features, dim, rays=True, global_query=True)
        self.blind_query = None if "vision" in parts else nn.Parameter(0.02 * torch.randn(1, 1, dim))
        self.streams = nn.ModuleDict({name: _encoder(name, part, dim, pool) for name, part in parts.items()})
        stated = {
            name: part.get("dim", dim) if isinstance(part, Mapping) else dim for name, part in parts.items()
        }
        self.adapter = TokenAdapter(dim, {"query": dim, **stated, **(widths or {})})
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(dim, heads, 4 * dim, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.head = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, dim), nn.GELU(), nn.Linear(dim, 2 * STEPS)
        )

    @staticmethod
    def default_parts(given: Mapping[str, Any]) -> dict[str, Any]:
        return {"backbone": {"type": "ViTFeatures"} if given.get("backbone") is None else given["backbone"]}

    def init_weights(self) -> None:
        init_nested_weights(self)

    def forward(
        self,
        frame: Sequence[Frame] | None = None,
        navigation: Any = None,
        ego_state: Any = None,
        mode: str = "tensor",
        *,
        images: Tensor | None = None,
        waypoints: Any = None,
        drive: Sequence[Any] | None = None,
        **inputs: Any,
    ) -> Any:
        """Waypoints [batch, 6, 2] in the ego frame, 0.5 s apart.

        Args:
            frame: A list of frames. Or give `images` and calibration, as `MultiCameraEncoder` takes them.
            navigation: Each sample's command.
            ego_state: Each sample's velocity x and y and yaw rate, or None for one.
            mode: "loss" gives a dict of losses, and "predict" each sample's `plans` under every command,
                or under its `route` if that is what `navigation` holds.
            waypoints: The true ones, for the loss.
            drive: What `DriveDataset` gives in place of `navigation`, `ego_state` and `waypoints`.
            **inputs: Those of the other streams, by name.
        """
        if mode not in ("tensor", "loss", "predict"):
            raise InputError(f"mode must be tensor, loss or predict, not {mode!r}.")
        if drive is not None:
            navigation, ego_state, waypoints = zip(*((d.command, d.state, d.waypoints) for d in drive))
        calibration = {key: inputs.pop(key) for key in CALIBRATION_KEYS if key in inputs}
        if unknown := set(inputs) - set(self.streams):
            raise InputError(
                f"The planner has no stream {min(unknown)!r}. Add it to streams, or leave it out."
            )
        tokens = self._visual_tokens(frame, images, calibration)
        inputs |= {"navigation": navigation, "ego_state": ego_state}
        if mode == "predict" and isinstance(navigation, Tensor) and navigation.ndim > 2:  # routes
            return [{"plans": {"route": own}} for own in self._plan(tokens, inputs).detach().cpu().numpy()]
        if mode == "predict":
            batch = len(self._plan(tokens, inputs)) if navigation is None else len(navigation)
            paths = [self._plan(tokens, inputs | {"navigation": [name] * batch}) for name in COMMANDS]
            return [
                {"plans": dict(zip(COMMANDS, own))} for own in torch.stack(paths, 1).detach().cpu().numpy()
            ]
        path = self._plan(tokens, inputs)
        if mode != "loss":
            return path
        truth = waypoints if isinstance(waypoints, Tensor) else torch.tensor(np.array(waypoints, np.float32))
        if truth.shape != path.shape:
            raise InputError(f"The loss needs waypoints {list(path.shape)}.")
        return {"loss_path": (path - upload(truth, path.device)).abs().mean()}

    def alternatives(self, frame: Frame, commands: Sequence[str], state: np.ndarray | None) -> Tensor:
        """One frame's waypoints under each command, for one pass of the backbone."""
        tokens = self._visual_tokens([frame], None, {})
        return torch.cat(
            [self._plan(tokens, {"navigation": [name], "ego_state": [state]}) for name in commands]
        )

    def _visual_tokens(self, frames: Any, images: Any, calibration: dict[str, Any]) -> dict[str, Any]:
        if self.encoder is None:
            return {}
        if (frames is None) == (images is None):
            raise InputError("The stream 'vision' needs either a list of frames, or images.")
        if frames is None:
            cameras = self.encoder(images, **calibration)
        else:
            cameras = self.encoder.encode_frames([fit(frame, self.image_size) for frame in frames])
        return {"query": cameras.query[:, None], "vision": self.streams["vision"](cameras)}

    def _plan(self, visual: dict[str, Any], inputs: dict[str, Any]) -> Tensor:
        streams, masks = dict(visual), {}
        for name in (name for name in self.streams if name != "vision"):
            if (values := inputs.get(name)) is None:
                raise InputError(f"The planner needs the input {name!r}. Give it, or take it out of streams.")
            if name == "ego_state":
                values, masks[name] = self._known_states(values)
            streams[name] = self.streams[name](values)
        if self.blind_query is not None:
            streams["query"] = self.blind_query.expand(len(next(iter(streams.values()))), -1, -1)
        sequence = self.adapter(
            streams, {name: x.expand(streams[name].shape[:2]) for name, x in masks.items()}
        )
        # The few tokens that are not visual read each other and the whole sequence, so the cost is linear.
        others = [name for name in sequence.slots if name != "vision"]
        x = torch.cat([sequence[name] for name in others], 1)
        real = torch.cat([sequence.mask.gather(1, sequence.slots[name]) for name in others], 1)
        for layer in self.layers:
            x = layer(x, sequence.tokens, tgt_key_padding_mask=~real, memory_key_padding_mask=~sequence.mask)
        return _STEP_METRES * self.head(x[:, 0]).float().view(-1, STEPS, 2).cumsum(1)

    def _known_states(self, states: Any) -> tuple[Tensor, Tensor]:
        """An unknown state is masked and not left out, so that every parameter always has a gradient."""
        known = torch.tensor([state is not None for state in states])
        if not isinstance(states, Tensor):
            blank = np.zeros(next((len(state) for state in states if state is not None), 3))
            states = torch.tensor(
                np.array([blank if state is None else state for state in states], np.float32)
            )
        if self.training:
            known &= torch.rand(len(known)) >= self.state_dropout
        return states, known[:, None]


def _encoder(name: str, part: Part | None, dim: int, pool: int) -> nn.Module:
    if part is not None:
        return build_part(part, f"streams.{name}", dim=dim)
    usual = {
        "vision": (TokenPooling, pool),
        "navigation": (CommandEncoder, dim),
        "ego_state": (EgoStateEncoder, dim),
    }
    if name not in usual:
        raise InputError(f"The stream {name!r} needs an encoder, as in streams=dict({name}=dict(type=...)).")
    return usual[name][0](usual[name][1])
