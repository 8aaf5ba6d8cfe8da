"""The token adapter and its encoders, under their own names in configs."""

from mmengine.registry import MODELS

from ..models.fusion.actions import ActionTokenizer
from ..models.fusion.adapter import TokenAdapter
from ..models.fusion.navigation import CommandEncoder, EgoStateEncoder, RouteEncoder
from ..models.fusion.reducers import BEVTokens, TokenPooling, TokenResampler, TokenShuffle
from ..models.fusion.text import TextEncoder

for _module in (TokenAdapter, CommandEncoder, RouteEncoder, EgoStateEncoder, ActionTokenizer):
    MODELS.register_module(module=_module)
for _reducer in (TokenPooling, TokenShuffle, TokenResampler, BEVTokens):
    MODELS.register_module(module=_reducer)


@MODELS.register_module(name="TextEncoder")
def text_encoder(pretrained: str) -> TextEncoder:
    return TextEncoder.from_pretrained(pretrained)
