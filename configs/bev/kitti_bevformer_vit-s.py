_base_ = "kitti_lift-splat_vit-s.py"

model = dict(view=dict(type="BEVCrossAttention", heads=2, points=1))
