_base_ = "common.py"
default_scope = "mmdet"
model = dict(
    type="FCOS",
    data_preprocessor=dict(type="DetDataPreprocessor", mean=[120] * 3, std=[60] * 3, pad_size_divisor=32),
    backbone=dict(
        type="ViTBackbone",
        pretrained=None,
        vit=dict(width=8, depth=2, heads=1, mlp_width=8, patch=8, grid=(2, 2)),
        out_channels=4,
        out_strides=(4, 16),
    ),
    neck=None,
    bbox_head=dict(
        type="FCOSHead",
        num_classes=2,
        in_channels=4,
        feat_channels=4,
        stacked_convs=1,
        norm_cfg=None,
        strides=[4, 16],
        regress_ranges=((-1, 32), (32, 1e8)),
    ),
)
steps = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations"), dict(type="PackDetInputs")]
train_dataloader = dict(dataset=dict(type="DetectionFolder", root="coco", split="train", pipeline=steps))
