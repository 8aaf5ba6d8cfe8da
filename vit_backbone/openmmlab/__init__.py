"""Importing this package registers our modules with mmengine and lets mmdet run without compiled ops."""

from . import backbone, bev, checkpoints, folder_dataset, layer_decay, ops

ops.install()
checkpoints.install()

ViTBackbone = backbone.ViTBackbone
__all__ = ["ViTBackbone", "bev", "folder_dataset", "layer_decay"]
