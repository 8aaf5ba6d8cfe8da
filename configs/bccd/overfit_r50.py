# A check of the installation: mmdet's stock Faster R-CNN learns 8 images by heart, and is scored on them.
_base_ = "faster-rcnn_r50.py"

model = dict(
    neck=dict(out_channels=256),
    rpn_head=dict(in_channels=256, feat_channels=256),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=256), bbox_head=dict(in_channels=256, fc_out_channels=1024)
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(num=512))),
    test_cfg=dict(rpn=dict(max_per_img=1000)),
)
train_dataloader = dict(
    sampler=dict(type="InfiniteSampler"),
    batch_sampler=None,
    dataset=dict(
        limit=8,
        pipeline=[step for step in _base_.train_pipeline if step["type"] != "RandomFlip"],
    ),
)
val_dataloader = test_dataloader = dict(dataset=dict(split="train", limit=8))
train_cfg = dict(max_iters=160, val_interval=160)
default_hooks = dict(checkpoint=dict(interval=80))
