"""A vision-language model that says how far a route is free, and stops its waypoints there."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import InputError
from ...geometry.frame import Frame
from ...tensors import upload
from ..cameras.tokens import CameraTokens
from ..fusion.camera_route import CameraRouteEncoder
from ..fusion.navigation import RouteEncoder
from .model import CameraVLM

POINTS, SPACING = 6, 5.0  # of a route: how many, and the metres between them
HALF_WIDTH = 1.0  # metres to each side of a route that must be free
STEP = 2.5  # metres of free route for each letter of the answer
# A letter is a single token, which a number is not. The last one means that the whole route is free.
_ANSWERS = ascii_uppercase[: round(POINTS * SPACING / STEP) + 1]
_DROPOUT = 0.5  # on the image features, by which the encoder soon knows each of a few hundred frames
_QUESTION = "How far is this route free?"


class RouteAnswers(NamedTuple):
    """Each field starts with [frames, routes]."""

    blocked: Tensor  # [..., 12]: the probability that the route is blocked within 2.5 m, 5 m and so on
    stop: Tensor  # the metres along the route at which the waypoints stop
    waypoints: Tensor  # [..., 6, 2]: the route's points, of which those past the stop are moved back to it


class RouteFollower(nn.Module):
    """The route goes into a `CameraVLM` as a stream, and the answer is a letter for the free distance.

    Args:
        vlm: It has a stream "route".
        blocks: The tower's blocks, besides the last, from which the route's tokens read. With None they
            read no image, and the language model has to relate the route to the cameras itself.
        risk: The waypoints go only as far as the route is blocked with less than this probability.
    """

    def __init__(self, vlm: CameraVLM, blocks: Sequence[int] | None = (3, 7), risk: float = 0.1) -> None:
        super().__init__()
        if vlm.adapter is None or "route" not in vlm.adapter.inputs:
            raise InputError("Load the CameraVLM with a stream for the route, such as streams={'route': 64}.")
        if not 0 < risk < 1:
            raise InputError(f"risk must be a probability between 0 and 1, not {risk}.")
        self.vlm, self.blocks, self.risk, dim = vlm, blocks, risk, vlm.adapter.inputs["route"]
        self.route = (
            RouteEncoder(dim)
            if blocks is None
            else CameraRouteEncoder((len(blocks) + 1) * vlm.vit.spec.width, dim, _DROPOUT)
        )
        self.probe = None if blocks is None else nn.Linear(dim, round(SPACING / STEP))

    def encode(self, frame: Frame) -> CameraTokens:
        """The tower's tokens, which stand for the frame in any call."""
        return self.vlm.encode(frame, self.blocks or ())

    def loss(
        self,
        frames: Sequence[Frame | CameraTokens],
        routes: Tensor,
        free: Tensor,
        answered: int | None = None,
    ) -> dict[str, Tensor]:
        """The answers' loss, and that of a linear probe that finds the obstacle in the route's tokens.

        The probe serves only training. It teaches the route's encoder without the language model's cost.

        Args:
            frames: As for `forward`, and so is `routes`.
            free: [frames, routes]: the metres along each route to its first obstacle, or infinity.
            answered: The language model reads only this many routes, the first ones. The probe reads all.
        """
        if free.shape != routes.shape[:2] or not (free >= 0).all():
            raise InputError(f"free must be metres from 0 to infinity, {list(routes.shape[:2])} like routes.")
        seen, tokens = self._read(frames, routes)
        letters = (free.flatten() / STEP).clamp(max=len(_ANSWERS) - 1).long()
        answers = [_ANSWERS[index] for index in letters[:answered].tolist()]
        streams = {"route": tokens[:answered]}
        losses = {"loss_answer": self.vlm.loss(seen[:answered], _QUESTION, answers, streams=streams)}
        if self.probe is not None:
            losses["loss_probe"] = _first_obstacle_loss(self.probe(tokens).flatten(1), letters)
        return losses

    @torch.no_grad()
    def forward(self, frames: Sequence[Frame | CameraTokens], routes: Tensor) -> RouteAnswers:
        """Routes are [frames, routes, 6, 2]: points in the ego frame, 5 m apart, from 5 m ahead on."""
        seen, tokens = self._read(frames, routes)
        shares = self.vlm.choose(seen, _QUESTION, list(_ANSWERS), streams={"route": tokens})
        blocked = shares.cumsum(1)[:, :-1].unflatten(0, routes.shape[:2])
        stop, routes = STEP * (blocked < self.risk).sum(-1), routes.to(blocked)
        covered = (stop[..., None] / SPACING - torch.arange(POINTS, device=stop.device)).clamp(0, 1)
        return RouteAnswers(blocked, stop, (_steps(routes) * covered[..., None]).cumsum(-2))

    def _read(
        self, frames: Sequence[Frame | CameraTokens], routes: Tensor
    ) -> tuple[list[CameraTokens], Tensor]:
        """For each route of each frame in turn: its cameras, and its tokens [6, dim]."""
        fits = routes.ndim == 4 and (len(routes), *routes.shape[2:]) == (len(frames), POINTS, 2)
        if not fits or not ((_steps(routes).norm(dim=-1) - SPACING).abs() < 0.1 * SPACING).all():
            raise InputError(
                f"routes must be [{len(frames)}, routes, {POINTS}, 2], each point {SPACING:g} m from the one "
                f"before and the first as far from the car. These are {list(routes.shape)}: resample them."
            )
        seen = [frame if isinstance(frame, CameraTokens) else self.encode(frame) for frame in frames]
        if self.blocks is None:
            tokens = self.route(routes.flatten(0, 1))
        else:
            tokens = torch.cat([self.route(own[None], cameras)[0] for own, cameras in zip(routes, seen)])
        return [cameras for cameras in seen for _ in range(routes.shape[1])], tokens


def _first_obstacle_loss(logits: Tensor, first: Tensor) -> Tensor:
    """Logits [routes, steps] say that a step is blocked. Those past the `first` are not scored."""
    steps, first = torch.arange(logits.shape[1], device=logits.device), upload(first, logits.device)[:, None]
    losses = F.binary_cross_entropy_with_logits(logits, (steps == first).to(logits), reduction="none")
    return (losses * (steps <= first)).sum(1).mean()


def _steps(routes: Tensor) -> Tensor:
    return F.pad(routes, (0, 0, 1, 0)).diff(dim=-2)
