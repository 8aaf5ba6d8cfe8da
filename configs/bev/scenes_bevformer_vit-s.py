# BEV queries with spatial cross-attention and one frame of history.
_base_ = "scenes_lift-splat_vit-s.py"

model = dict(view=dict(type="BEVCrossAttention", heads=2, points=1, temporal=True))
train_dataloader = dict(dataset=dict(history=True))
