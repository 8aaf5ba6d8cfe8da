# Objects found in each image and lifted, on generated scenes, with velocities from the frame before.
_base_ = "scenes_lift-splat_vit-s.py"

model = dict(token_dim=128, dim=64, view=None, head=[dict(type="ImageHead")])
train_dataloader = dict(dataset=dict(augmentation=None))  # turning the ego frame changes nothing that it sees
val_dataloader = test_dataloader = dict(dataset=dict(history=True))
train_cfg = dict(max_iters=2400, val_interval=2400)
optim_wrapper = dict(optimizer=dict(type="MuonAdamW", lr=3e-3, weight_decay=0.1), clip_grad=dict(max_norm=2))
