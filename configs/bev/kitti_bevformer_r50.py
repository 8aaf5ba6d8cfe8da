_base_ = "kitti_lift-splat_r50.py"

model = dict(view=dict(type="BEVCrossAttention", heads=2, points=1))
