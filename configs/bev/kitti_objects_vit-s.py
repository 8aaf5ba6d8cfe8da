# Objects found in each image and lifted, over a frozen ViT-S, on KITTI. Give the folder with --data.
# The first run caches the backbone's output, 10 MB a training frame.
custom_imports = dict(imports=["vit_backbone.openmmlab"])

classes = ("car", "pedestrian", "cyclist")
image_size = (252, 1246)  # KITTI's own resolution, without the sky
model = dict(
    type="BEVDetector",
    backbone=dict(type="ViTFeatures", pretrained="facebook/dinov2-small", blocks=(2, 5, 8, 11)),
    freeze_backbone=True,
    feature_cache="data/feature_cache",
    classes=classes,
    image_size=image_size,
    token_dim=128,
    dim=64,
    head=[dict(type="ImageHead")],
)

frames = dict(type="FrameDataset", path="data/kitti", classes=classes, image_size=image_size)
augmentation = dict(zoom=(0.85, 1.2), image_flip=True, image_shift=0.05, variants=2)
train_dataloader = dict(
    batch_size=2,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(frames, split="train", augmentation=augmentation),
)
val_dataloader = test_dataloader = dict(
    batch_size=1, sampler=dict(type="DefaultSampler", shuffle=False), dataset=dict(frames, split="val")
)
val_evaluator = test_evaluator = dict(type="BEVMetric", max_range=40)
del frames, augmentation

train_cfg = dict(type="IterBasedTrainLoop", max_iters=4000, val_interval=4000)
val_cfg = test_cfg = dict()
optim_wrapper = dict(optimizer=dict(type="MuonAdamW", lr=3e-3, weight_decay=0.1), clip_grad=dict(max_norm=2))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.04, by_epoch=False, end=150),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.001, by_epoch=False, begin=150),
]
default_hooks = dict(
    checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=500, max_keep_ckpts=2),
    logger=dict(type="LoggerHook", interval=100),
)
log_processor = dict(by_epoch=False, window_size=100)
randomness = dict(seed=0)
