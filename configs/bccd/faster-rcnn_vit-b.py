# This recipe has not been trained here.
_base_ = "faster-rcnn_vit-s.py"

model = dict(backbone=dict(pretrained="facebook/dinov2-base"))
