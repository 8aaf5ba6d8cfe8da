# SmolVLM learns how far a route is free, from KITTI's boxes. Only LoRA and the route's encoder train.
# It reads stored tokens, which docs/tokens.md shows how to write. It takes images too, much more slowly.
custom_imports = dict(imports=["vit_backbone.openmmlab"])

model = dict(
    type="RouteVLM",
    pretrained="HuggingFaceTB/SmolVLM-256M-Instruct",
    speed="near",
    image_size=(384, 624),
    blocks=(3, 7),
    dim=64,
    lora=dict(rank=8, alpha=16),
    risk=0.1,
    answered=16,  # the language model reads one frame of each batch, and the probe all four
)

train_dataloader = dict(
    batch_size=4,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(type="RouteDataset", path="data/kitti-tokens", split="train", routes=16),
)
val_dataloader = test_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="RouteDataset", path="data/kitti-tokens", split="val", routes=8, seed=0),
)
val_evaluator = test_evaluator = dict(type="RouteMetric")

train_cfg = dict(type="IterBasedTrainLoop", max_iters=500, val_interval=500)
val_cfg = test_cfg = dict()
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05), clip_grad=dict(max_norm=1))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=20),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=False, begin=20),
]
default_hooks = dict(
    checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=100, max_keep_ckpts=2),
    logger=dict(type="LoggerHook", interval=25),
)
log_processor = dict(by_epoch=False, window_size=25)
randomness = dict(seed=0)
