_base_ = "kitti_lift-splat_vit-s.py"

model = dict(
    backbone=dict(_delete_=True, type="ResNetFeatures", pretrained="timm/resnet50.a1_in1k", fine=True)
)
optim_wrapper = dict(
    constructor="DefaultOptimWrapperConstructor",
    paramwise_cfg=dict(_delete_=True, custom_keys={"encoder.backbone": dict(lr_mult=0.1)}),
)
