# Lift-Splat over mmdet's own ResNet-50 and FPN, which learn. Give your frames with --data.
_base_ = "scenes_lift-splat_vit-s.py"

model = dict(
    classes=None,  # those of the data
    backbone=dict(
        _delete_=True,
        type="mmdet.ResNet",
        depth=50,
        out_indices=(2, 3),
        frozen_stages=1,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.a1_in1k"),
    ),
    neck=dict(type="mmdet.FPN", in_channels=[1024, 2048], out_channels=128, num_outs=2),
    freeze_backbone=False,
    feature_cache=None,
    reach=51.2,
    heights=(-1.0, 3.0),
)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=2e-3),
    paramwise_cfg=dict(custom_keys={"encoder.backbone.backbone": dict(lr_mult=0.05)}),
)
