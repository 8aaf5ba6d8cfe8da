# Written by `vit-backbone swap`.
_base_ = "overfit_r50.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="ViTBackbone",
        pretrained="facebook/dinov2-small",
        conv_branch=dict(pretrained="timm/resnet18.a1_in1k"),
    ),
)
optim_wrapper = dict(constructor="ViTLayerDecay", paramwise_cfg=dict(layer_decay=0.8, vit_lr_mult=0.025))
default_hooks = dict(freeze_vit=dict(type="FreezeViTAtFirst", steps=1000))
