"""A Vision Transformer backbone for any resolution and any number of cameras."""

from .bev.cross_attention import BEVCrossAttention
from .bev.grid import BEVGrid
from .data.frames import load_frame, open_frames
from .data.token_folder import open_tokens
from .errors import InputError
from .files import config_path
from .fusion.actions import ActionTokenizer
from .fusion.adapter import TokenAdapter
from .fusion.decoder import ActionDecoder
from .fusion.navigation import CommandEncoder, EgoStateEncoder, RouteEncoder
from .fusion.reducers import BEVTokens, TokenPooling, TokenResampler, TokenShuffle
from .fusion.text import TextEncoder
from .geometry.frame import Frame
from .geometry.lens import Lens
from .geometry.rig import CameraRig
from .jobs.load import load_model
from .models.classifier import Classifier
from .models.vit import ViT
from .multicam.backbones import ImageBackbone
from .multicam.encoder import MultiCameraEncoder
from .vit.spec import ViTSpec
from .viz.plots import plot_vit

__all__ = [
    "ActionDecoder",
    "ActionTokenizer",
    "BEVCrossAttention",
    "BEVGrid",
    "BEVTokens",
    "CameraRig",
    "Classifier",
    "CommandEncoder",
    "EgoStateEncoder",
    "Frame",
    "ImageBackbone",
    "InputError",
    "Lens",
    "MultiCameraEncoder",
    "RouteEncoder",
    "TextEncoder",
    "TokenAdapter",
    "TokenPooling",
    "TokenResampler",
    "TokenShuffle",
    "ViT",
    "ViTSpec",
    "config_path",
    "load_frame",
    "load_model",
    "open_frames",
    "open_tokens",
    "plot_vit",
]
