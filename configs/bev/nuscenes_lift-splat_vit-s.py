# A full-size recipe for 8 GPUs. It has not been trained here, so its accuracy is unknown.
_base_ = "nuscenes_bevformer_vit-s.py"

model = dict(view="lift_splat", temporal=False, head="centre", dim=128)
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(history=False))
