# mmdet's Faster R-CNN on BCCD, with a half-width neck and heads to suit two CPU cores.
# Give the folder with --data.
_base_ = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"
custom_imports = dict(imports=["vit_backbone.openmmlab"])

model = dict(
    backbone=dict(init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.a1_in1k")),
    neck=dict(out_channels=128),
    rpn_head=dict(in_channels=128, feat_channels=128),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=128),
        bbox_head=dict(in_channels=128, fc_out_channels=512, num_classes=3),
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(num=256))),
    test_cfg=dict(rpn=dict(max_per_img=300)),
)

scale = (416, 312)
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="Resize", scale=scale, keep_ratio=True),
    dict(type="RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"]),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=scale, keep_ratio=True),
    dict(
        type="PackDetInputs",
        meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "instances"),
    ),
]
folder = dict(
    _delete_=True,
    type="DetectionFolder",
    root="data/bccd",
    metainfo=dict(classes=["Platelets", "RBC", "WBC"]),
)
in_process = dict(num_workers=0, persistent_workers=False)
train_dataloader = dict(
    batch_size=1, dataset=dict(folder, split="train", pipeline=train_pipeline), **in_process
)
val_dataloader = dict(dataset=dict(folder, split="val", pipeline=test_pipeline), **in_process)
test_dataloader = dict(dataset=dict(folder, split="test", pipeline=test_pipeline), **in_process)
val_evaluator = test_evaluator = dict(_delete_=True, type="CocoMetric", metric="bbox", classwise=True)
del folder, in_process

train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=615, val_interval=615)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=30),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=False, begin=30),
]
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=2e-4, weight_decay=0.05), clip_grad=dict(max_norm=1.0)
)
default_hooks = dict(
    checkpoint=dict(by_epoch=False, interval=205, max_keep_ckpts=2), logger=dict(interval=20)
)
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
