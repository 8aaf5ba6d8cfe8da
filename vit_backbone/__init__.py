"""A Vision Transformer backbone for any resolution and any number of cameras."""

from .datasets.frames import load_frame, open_frames
from .errors import InputError
from .files import config_path
from .formats.token_folder import open_tokens
from .geometry.frame import Frame
from .geometry.lens import Lens
from .geometry.rig import CameraRig
from .load import load_model
from .models.backbones.features import ImageBackbone
from .models.bev.cross_attention import BEVCrossAttention
from .models.bev.grid import BEVGrid
from .models.cameras.encoder import MultiCameraEncoder
from .models.classifier import Classifier
from .models.fusion.actions import ActionTokenizer
from .models.fusion.adapter import TokenAdapter
from .models.fusion.decoder import ActionDecoder
from .models.fusion.navigation import CommandEncoder, EgoStateEncoder, RouteEncoder
from .models.fusion.reducers import BEVTokens, TokenPooling, TokenResampler, TokenShuffle
from .models.fusion.text import TextEncoder
from .vit.model import ViT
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
