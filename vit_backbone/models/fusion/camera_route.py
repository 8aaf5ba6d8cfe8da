"""Route tokens that also carry what the cameras see along the route."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ...errors import InputError
from ...tensors import upload
from ...vit.speed.linear import QuickLinear
from ..cameras.tokens import CameraTokens
from .navigation import RouteEncoder

_ALONG = (0.125, 0.375, 0.625, 0.875)  # shares of the way from one point to the next
_ACROSS = (-0.8, 0.0, 0.8)  # metres, within a car's width
_HEIGHTS = (-0.4, 0.4, 1.2)  # metres. Real roads leave the ego frame's ground plane by up to 0.8 m.
_CHANNELS = 32


class CameraRouteEncoder(nn.Module):
    """`RouteEncoder`'s token for each point, plus the image features over the stretch that leads to it.

    The calibration says where to read them, so no layer has to learn a rig's geometry.

    Args:
        width: Of the camera tokens.
        dim: Of the result.
        dropout: On the camera tokens, in training.
    """

    def __init__(self, width: int, dim: int = 64, dropout: float = 0.1) -> None:
        super().__init__()
        self.width, self.points = width, RouteEncoder(dim)
        self.narrow = nn.Sequential(nn.Dropout(dropout), QuickLinear(width, _CHANNELS))
        self.column = nn.Sequential(
            nn.Linear(len(_HEIGHTS) * _CHANNELS + 1, dim), nn.GELU(), nn.Linear(dim, dim)
        )
        self.stretch = nn.Linear(len(_ALONG) * dim, dim)

    def forward(self, routes: Tensor, cameras: CameraTokens) -> Tensor:
        """Routes [batch, (routes,) P, 2], in metres in the ego frame, to tokens [batch, (routes,) P, dim]."""
        batch, width = len(cameras.features), cameras.features.shape[-1]
        if routes.ndim not in (3, 4) or len(routes) != batch or width != self.width:
            raise InputError(
                f"Give routes [{batch}, (routes,) points, 2] and camera tokens of width {self.width}, not "
                f"{list(routes.shape)} and {width}."
            )
        tokens = self.points(routes.flatten(0, -3))
        places = _places(upload(routes, tokens.device, torch.float32))
        seen = self._read(cameras, places.flatten(1, -2)).view(*places.shape[:-2], -1)
        distance = places[..., 0, :2].norm(dim=-1, keepdim=True).clamp(min=1).log() - 2.5  # 0 at 12 m
        columns = self.column(torch.cat([seen, distance.to(seen)], -1))
        return tokens.view(*routes.shape[:-1], -1) + self.stretch(columns.amax(-2).flatten(-2))

    def _read(self, cameras: CameraTokens, places: Tensor) -> Tensor:
        """At places [batch, n, 3], the mean over the cameras that see each: [batch, n, channels]."""
        maps = self.narrow(F.layer_norm(cameras.features, (self.width,)))
        pixels, visible = cameras.calibration.project(places[:, None])
        extent = upload([maps.shape[3], maps.shape[2]], maps.device) * cameras.stride
        at = ((pixels + 0.5) / extent * 2 - 1).where(visible[..., None], 0).flatten(0, 1)[:, None]
        maps = rearrange(cameras.without_padding(maps), "b n h w c -> (b n) c h w")
        values = F.grid_sample(maps.float(), at, padding_mode="border", align_corners=False)
        values = rearrange(values, "(b n) c 1 p -> b n p c", b=len(places)) * visible[..., None]
        return (values.sum(1) / visible.sum(1).clamp(min=1)[..., None]).to(maps.dtype)


def _places(routes: Tensor) -> Tensor:
    """Routes [..., P, 2], which start at the origin, to places [..., P, along, across, heights, 3]."""
    along, across, heights = (upload(x, routes.device) for x in (_ALONG, _ACROSS, _HEIGHTS))
    starts = F.pad(routes[..., :-1, :], (0, 0, 1, 0))[..., None, None, :]
    steps = routes[..., None, None, :] - starts
    left = F.normalize(torch.stack([-steps[..., 1], steps[..., 0]], -1), dim=-1)
    ground = starts + along[:, None, None] * steps + across[:, None] * left
    return F.pad(ground, (0, 1))[..., None, :] + F.pad(heights[:, None], (2, 0))
