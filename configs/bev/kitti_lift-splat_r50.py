_base_ = "kitti_lift-splat_vit-s.py"

load_from = "runs/kitti_r50/iter_4000.pth"
model = dict(
    backbone=dict(_delete_=True, type="ResNetFeatures", pretrained="timm/resnet50.a1_in1k", fine=True)
)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
