# A full-size recipe for 8 GPUs. It has not been trained here, so its accuracy is unknown.
_base_ = "nuscenes_bevformer_vit-s.py"

model = dict(
    dim=128,
    view=dict(_delete_=True, type="LiftSplat", objects=dict(type="ImageHead")),
)
train_dataloader = dict(dataset=dict(history=False))
