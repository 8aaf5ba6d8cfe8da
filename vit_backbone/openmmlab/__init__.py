"""Importing this package registers our modules with mmengine and lets mmdet run without compiled ops."""

from . import backbone, checkpoints, folder_dataset, layer_decay, ops

ops.install()
checkpoints.install()

ViTBackbone = backbone.ViTBackbone
__all__ = ["ViTBackbone", "folder_dataset", "layer_decay"]
