# A full-size recipe for 8 GPUs. It has not been trained here, so its accuracy is unknown.
_base_ = "nuscenes_bevformer_vit-s.py"

model = dict(
    backbone=dict(_delete_=True, type="ResNetFeatures", pretrained="timm/resnet50.a1_in1k", fine=True)
)
optim_wrapper = dict(
    constructor="DefaultOptimWrapperConstructor",
    paramwise_cfg=dict(_delete_=True, custom_keys={"backbone": dict(lr_mult=0.25)}),
)
