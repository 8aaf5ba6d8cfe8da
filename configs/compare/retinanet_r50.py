# A RetinaNet with a half-width neck and head, on the data and the schedule of faster-rcnn_r50.py.
_base_ = "faster-rcnn_r50.py"

model = dict(
    _delete_=True,
    type="RetinaNet",
    data_preprocessor=_base_.model.data_preprocessor,
    backbone=_base_.model.backbone,
    neck=dict(type="FPN", in_channels=[256, 512, 1024, 2048], out_channels=128, start_level=1, num_outs=5),
    bbox_head=dict(
        type="RetinaHead",
        num_classes=3,
        in_channels=128,
        feat_channels=128,
        stacked_convs=2,
        loss_cls=dict(type="FocalLoss", use_sigmoid=True),
        loss_bbox=dict(type="L1Loss"),
    ),
    train_cfg=dict(
        assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4),
        allowed_border=-1,
        pos_weight=-1,
    ),
    test_cfg=dict(nms_pre=1000, score_thr=0.05, nms=dict(type="nms", iou_threshold=0.5), max_per_img=100),
)
