# Written by `vit-backbone swap`. This recipe has not been trained here.
_base_ = "dino_r50.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="ViTBackbone",
        pretrained="facebook/dinov2-small",
        out_indices=(1, 2, 3),
    ),
)
optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys={"_delete_": True, "backbone.conv_branch": dict(lr_mult=0.1)}),
    constructor="ViTLayerDecay",
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.001, by_epoch=False, end=250),
    dict(type="MultiStepLR", begin=0, end=12, by_epoch=True, milestones=[11], gamma=0.1, _scope_="mmdet"),
]
custom_imports = dict(imports=["vit_backbone.openmmlab"])
