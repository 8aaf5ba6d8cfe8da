# A planner over a frozen ViT-S, on generated scenes, sized for two CPU cores.
# The first run generates the scenes and caches the backbone's output, about 1 GB.
custom_imports = dict(imports=["vit_backbone.openmmlab"])

model = dict(
    type="WaypointPlanner",
    backbone=dict(type="ViTFeatures", pretrained="facebook/dinov2-small", blocks=(3, -1)),
    freeze_backbone=True,
    feature_cache="data/feature_cache",
    streams=("vision", "navigation", "ego_state"),
    image_size=(70, 224),
    dim=64,
)

drives = dict(
    type="DriveDataset", path="data/drives", generate=dict(train=150, val=60, frames=11, size=(126, 224))
)
train_dataloader = dict(
    batch_size=4,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(drives, split="train", junction_repeats=5),
)
val_dataloader = test_dataloader = dict(
    batch_size=1, sampler=dict(type="DefaultSampler", shuffle=False), dataset=dict(drives, split="val")
)
val_evaluator = test_evaluator = dict(type="PlanningMetric")
del drives

train_cfg = dict(type="IterBasedTrainLoop", max_iters=2000, val_interval=2000)
val_cfg = test_cfg = dict()
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05), clip_grad=dict(max_norm=1))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=30),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=False, begin=30),
]
default_hooks = dict(
    checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=400, max_keep_ckpts=2),
    logger=dict(type="LoggerHook", interval=100),
)
log_processor = dict(by_epoch=False, window_size=100)
randomness = dict(seed=0)
