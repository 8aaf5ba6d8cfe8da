# mmdet's own Faster R-CNN on a small dataset, until its score stops rising. It takes minutes on a GPU.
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

scale = (1333, 512)  # 4:3 photographs become 683x512, and KITTI's 1333x403
train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[2].scale = test_pipeline[1].scale = scale
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=train_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
val_dataloader = dict(_base_.test_dataloader, _delete_=True)
val_dataloader["dataset"] = dict(_base_.test_dataloader.dataset, split="val", pipeline=test_pipeline)
val_evaluator, val_cfg = dict(_base_.test_evaluator, _delete_=True), dict(_delete_=True, type="ValLoop")
train_cfg = dict(max_iters=3000, val_interval=500)
default_hooks = dict(checkpoint=dict(interval=500))
