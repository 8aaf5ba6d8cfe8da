"""A Vision Transformer backbone for any resolution and any number of cameras."""

from typing import TYPE_CHECKING, Any

from .datasets.frames import load_frame, open_frames
from .errors import InputError
from .files import config_path
from .formats.token_folder import open_tokens
from .geometry.frame import Frame
from .geometry.lens import Lens
from .geometry.rig import CameraRig
from .load import load_model
from .models.backbones.features import ImageBackbone
from .models.bev.centre_head import CentreHead
from .models.bev.cross_attention import BEVCrossAttention
from .models.bev.grid import BEVGrid
from .models.bev.image_head.head import ImageHead
from .models.bev.lift_splat import LiftSplat
from .models.bev.query_head import QueryHead
from .models.bev.vehicle_head import VehicleMapHead
from .models.cameras.encoder import MultiCameraEncoder
from .models.cameras.tokens import CameraTokens
from .models.classifier import Classifier
from .models.fusion.actions import ActionTokenizer
from .models.fusion.adapter import TokenAdapter
from .models.fusion.camera_route import CameraRouteEncoder
from .models.fusion.decoder import ActionDecoder
from .models.fusion.navigation import CommandEncoder, EgoStateEncoder, RouteEncoder
from .models.fusion.reducers import BEVTokens, TokenPooling, TokenResampler, TokenShuffle
from .models.fusion.text import TextEncoder
from .models.vlm.model import CameraVLM
from .vit.model import ViT
from .vit.spec import ViTSpec
from .viz.plots import plot_vit

if TYPE_CHECKING:
    from .models.registry import BEVDetector, WaypointPlanner

__all__ = [
    "ActionDecoder",
    "ActionTokenizer",
    "BEVCrossAttention",
    "BEVDetector",
    "BEVGrid",
    "BEVTokens",
    "CameraRig",
    "CameraRouteEncoder",
    "CameraTokens",
    "CameraVLM",
    "CentreHead",
    "Classifier",
    "CommandEncoder",
    "EgoStateEncoder",
    "Frame",
    "ImageBackbone",
    "ImageHead",
    "InputError",
    "Lens",
    "LiftSplat",
    "MultiCameraEncoder",
    "QueryHead",
    "RouteEncoder",
    "TextEncoder",
    "TokenAdapter",
    "TokenPooling",
    "TokenResampler",
    "TokenShuffle",
    "VehicleMapHead",
    "ViT",
    "ViTSpec",
    "WaypointPlanner",
    "config_path",
    "load_frame",
    "load_model",
    "open_frames",
    "open_tokens",
    "plot_vit",
]


def __getattr__(name: str) -> Any:
    """The whole models are mmengine's too, and the parts need not wait for its import."""
    if name not in ("BEVDetector", "WaypointPlanner"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .models import registry

    return getattr(registry, name)
