"""The parts that load a language model, under their own names in configs."""

from typing import Any

from mmengine.registry import MODELS

from ..models.fusion.text import TextEncoder
from ..models.vlm.model import DEFAULT_VLM, CameraVLM
from . import routes  # noqa: F401


@MODELS.register_module(name="TextEncoder")
def text_encoder(pretrained: str) -> TextEncoder:
    return TextEncoder.from_pretrained(pretrained)


@MODELS.register_module(name="CameraVLM")
def camera_vlm(pretrained: str = DEFAULT_VLM, **arguments: Any) -> CameraVLM:
    return CameraVLM.from_pretrained(pretrained, **arguments)
