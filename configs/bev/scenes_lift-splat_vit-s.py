# Lift-Splat over a frozen ViT-S, on generated scenes, sized for two CPU cores.
# The first run generates the scenes and caches the backbone's output, about 2 GB.
custom_imports = dict(imports=["vit_backbone.openmmlab"])

classes = ("car", "truck", "pedestrian")
image_size = (168, 448)
model = dict(
    type="BEVDetector",
    backbone=dict(type="ViTFeatures", pretrained="facebook/dinov2-small", blocks=(3, -1)),
    freeze_backbone=True,
    feature_cache="data/feature_cache",
    classes=classes,
    image_size=image_size,
    token_dim=128,
    dim=48,
    reach=32.0,
    cell=0.8,
    heights=(-0.5, 3.0),
    view=dict(type="LiftSplat", objects=dict(type="ImageHead")),
    head=[dict(type="CentreHead", temporal=True), dict(type="VehicleMapHead")],
)

scenes = dict(
    type="FrameDataset", path="data/scenes", generate=dict(), classes=classes, image_size=image_size
)
train_dataloader = dict(
    batch_size=1,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    # Images are not augmented here, because every variant would need its own cache entry.
    dataset=dict(scenes, split="train", augmentation=dict(rotation=180, shift=1.0)),
)
val_dataloader = test_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(scenes, split="val", history=True),
)
val_evaluator = test_evaluator = dict(type="BEVMetric")
del scenes

train_cfg = dict(type="IterBasedTrainLoop", max_iters=2400, val_interval=2400)
val_cfg = test_cfg = dict()
optim_wrapper = dict(optimizer=dict(type="MuonAdamW", lr=3e-3, weight_decay=0.1), clip_grad=dict(max_norm=2))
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
