"""Importing this registers our modules with mmengine, and lets mmdet run without compiled ops."""

from . import engine  # noqa: F401
from .models.backbones.vit_backbone import ViTBackbone

__all__ = ["ViTBackbone"]
