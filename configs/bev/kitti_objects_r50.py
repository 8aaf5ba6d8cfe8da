_base_ = "kitti_objects_vit-s.py"

model = dict(
    backbone=dict(_delete_=True, type="ResNetFeatures", pretrained="timm/resnet50.a1_in1k", fine=True)
)
