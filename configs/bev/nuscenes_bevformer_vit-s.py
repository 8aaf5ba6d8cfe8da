# A full-size recipe for 8 GPUs. It has not been trained here, so its accuracy is unknown.
custom_imports = dict(imports=["vit_backbone.openmmlab"])

classes = (
    "car", "truck", "bus", "trailer", "construction_vehicle",
    "pedestrian", "motorcycle", "bicycle", "traffic_cone", "barrier",
)  # fmt: skip
image_size = (448, 1120)
model = dict(
    type="BEVDetector",
    backbone=dict(
        type="ViTFeatures", pretrained="facebook/dinov2-small", blocks=(2, 5, 8, 11), vit=dict(drop_path=0.1)
    ),
    classes=classes,
    image_size=image_size,
    heights=(-2.0, 4.0),
    token_dim=256,
    view=dict(type="BEVCrossAttention", objects=dict(type="ImageHead"), layers=3, heads=8, temporal=True),
    head=[dict(type="CentreHead", temporal=True), dict(type="VehicleMapHead")],
)

frames = dict(type="FrameDataset", path="data/nuscenes", classes=classes, image_size=image_size, history=True)
augmentation = dict(zoom=(0.9, 1.15), image_flip=True, rotation=22.5, mirror=True)
train_dataloader = dict(
    batch_size=1,
    num_workers=4,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(frames, split="train", augmentation=augmentation),
)
val_dataloader = test_dataloader = dict(
    batch_size=1,
    num_workers=4,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(frames, split="val"),
)
val_evaluator = test_evaluator = dict(type="BEVMetric")
del frames, augmentation

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=24, val_interval=4)
val_cfg = test_cfg = dict()
optim_wrapper = dict(
    constructor="ViTLayerDecay",
    optimizer=dict(type="AdamW", lr=2e-4, weight_decay=0.01),
    paramwise_cfg=dict(layer_decay=0.8, vit_lr_mult=0.25),
    clip_grad=dict(max_norm=35),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.001, by_epoch=False, end=500),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.001),
]
default_hooks = dict(checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=2))
