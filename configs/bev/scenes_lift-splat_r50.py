_base_ = "scenes_lift-splat_vit-s.py"

model = dict(
    backbone=dict(_delete_=True, type="ResNetFeatures", pretrained="timm/resnet50.a1_in1k", fine=True)
)
