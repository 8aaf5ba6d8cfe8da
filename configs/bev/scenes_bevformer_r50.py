_base_ = "scenes_bevformer_vit-s.py"

model = dict(
    backbone=dict(_delete_=True, type="ResNetFeatures", pretrained="timm/resnet50.a1_in1k", fine=True)
)
