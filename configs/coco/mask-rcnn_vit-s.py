# Written by `vit-backbone swap`. This recipe has not been trained here.
_base_ = "mask-rcnn_r50.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="ViTBackbone",
        pretrained="facebook/dinov2-small",
        conv_branch=dict(pretrained="timm/resnet18.a1_in1k"),
    ),
)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=0.0002, weight_decay=0.05),
    constructor="ViTLayerDecay",
    paramwise_cfg=dict(layer_decay=0.8, vit_lr_mult=0.025),
    clip_grad=dict(max_norm=1.0),
)
custom_imports = dict(imports=["vit_backbone.openmmlab"])
default_hooks = dict(freeze_vit=dict(type="FreezeViTAtFirst", steps=1000))
