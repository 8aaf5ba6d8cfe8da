"""A Vision Transformer backbone for any resolution and any number of cameras."""

from .bev.cross_attention import BEVCrossAttention
from .bev.grid import BEVGrid
from .data.frames import load_frame, open_frames
from .errors import InputError
from .files import config_path
from .fusion.adapter import TokenAdapter
from .fusion.navigation import CommandEncoder
from .geometry.frame import Frame
from .geometry.lens import Lens
from .geometry.rig import CameraRig
from .multicam.backbones import ImageBackbone
from .multicam.encoder import MultiCameraEncoder
from .vit.spec import ViTSpec
from .weights.pretrained import ViT

__all__ = [
    "BEVCrossAttention",
    "BEVGrid",
    "CameraRig",
    "CommandEncoder",
    "Frame",
    "ImageBackbone",
    "InputError",
    "Lens",
    "MultiCameraEncoder",
    "TokenAdapter",
    "ViT",
    "ViTSpec",
    "config_path",
    "load_frame",
    "open_frames",
]
