"""The token adapter, its encoders and the vision-language model, under their own names in configs."""

from typing import Any

from mmengine.registry import MODELS

from ..models.fusion.actions import ActionTokenizer
from ..models.fusion.adapter import TokenAdapter
from ..models.fusion.camera_route import CameraRouteEncoder
from ..models.fusion.navigation import CommandEncoder, EgoStateEncoder, RouteEncoder
from ..models.fusion.reducers import BEVTokens, TokenPooling, TokenResampler, TokenShuffle
from ..models.fusion.text import TextEncoder
from ..models.vlm.model import DEFAULT_VLM, CameraVLM
from . import routes  # noqa: F401

for _module in (
    TokenAdapter,
    CommandEncoder,
    RouteEncoder,
    CameraRouteEncoder,
    EgoStateEncoder,
    ActionTokenizer,
):
    MODELS.register_module(module=_module)
for _reducer in (TokenPooling, TokenShuffle, TokenResampler, BEVTokens):
    MODELS.register_module(module=_reducer)


@MODELS.register_module(name="TextEncoder")
def text_encoder(pretrained: str) -> TextEncoder:
    return TextEncoder.from_pretrained(pretrained)


@MODELS.register_module(name="CameraVLM")
def camera_vlm(pretrained: str = DEFAULT_VLM, **arguments: Any) -> CameraVLM:
    return CameraVLM.from_pretrained(pretrained, **arguments)
