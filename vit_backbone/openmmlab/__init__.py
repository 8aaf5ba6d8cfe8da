"""Importing this package registers our modules with mmengine and lets mmdet run without compiled ops."""

from . import (
    backbone,
    bev,
    checkpoints,
    classification,
    devices,
    flops,
    folder_dataset,
    fusion,
    keep_heads,
    late_start,
    layer_decay,
    muon,
    ops,
    planning,
)

ops.install()
checkpoints.install()
flops.install()

ViTBackbone = backbone.ViTBackbone
__all__ = [
    "ViTBackbone",
    "bev",
    "classification",
    "devices",
    "folder_dataset",
    "fusion",
    "keep_heads",
    "late_start",
    "layer_decay",
    "muon",
    "planning",
]
