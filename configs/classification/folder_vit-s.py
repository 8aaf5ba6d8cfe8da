# Fine-tunes ViT-S on a folder for each class. Give the dataset with --data.
custom_imports = dict(imports=["vit_backbone.openmmlab"])

model = dict(
    type="ViTClassifier",
    pretrained="facebook/dinov2-small",
    vit=dict(pool="cls", drop_path=0.1),
    image_size=(224, 224),
    classes=None,  # read from the folder
)

train_dataloader = dict(
    batch_size=16,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(type="ClassFolders", root="data/classes", split="train", flip=True),
)
in_order = dict(batch_size=16, sampler=dict(type="DefaultSampler", shuffle=False))
val_dataloader = dict(in_order, dataset=dict(type="ClassFolders", root="data/classes", split="val"))
test_dataloader = dict(in_order, dataset=dict(type="ClassFolders", root="data/classes", split="test"))
del in_order
val_evaluator = test_evaluator = dict(type="ClassAccuracy")

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=5)
val_cfg = test_cfg = dict()
optim_wrapper = dict(
    constructor="ViTLayerDecay",
    optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05),
    paramwise_cfg=dict(layer_decay=0.8, vit_lr_mult=0.02),
    clip_grad=dict(max_norm=1.0),
)
param_scheduler = dict(type="CosineAnnealingLR", eta_min_ratio=0.01)
default_hooks = dict(checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=2))
randomness = dict(seed=0)
