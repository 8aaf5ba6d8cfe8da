# Written by `vit-backbone swap`. This recipe has not been trained here.
_base_ = "faster-rcnn_r50.py"

model = dict(backbone=dict(_delete_=True, type="ViTBackbone", pretrained="facebook/dinov2-small"))
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=0.0002, weight_decay=0.05),
    constructor="ViTLayerDecay",
    clip_grad=dict(max_norm=1.0),
)
custom_imports = dict(imports=["vit_backbone.openmmlab"])
