# mmdet's DETR with its own optimiser, on the data and the schedule of faster-rcnn_r50.py.
# A new DETR learns next to nothing in so few steps. Start from the file that tools/convert_detr.py writes:
# train with --cfg-options load_from=FILE, or swap with --keep-heads --checkpoint FILE.
_base_ = "faster-rcnn_r50.py"

attention, feed_forward = dict(embed_dims=256, dropout=0.1), dict(feedforward_channels=2048, ffn_drop=0.1)
encoder_layer = dict(self_attn_cfg=dict(attention, num_heads=8), ffn_cfg=feed_forward)
decoder_layer = dict(encoder_layer, cross_attn_cfg=dict(attention, num_heads=8))
costs = [
    dict(type="ClassificationCost", weight=1.0),
    dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
    dict(type="IoUCost", weight=2.0),
]
loss_cls = dict(type="CrossEntropyLoss", bg_cls_weight=0.1, class_weight=1.0)
model = dict(
    _delete_=True,
    type="DETR",
    data_preprocessor=dict(_base_.model.data_preprocessor, pad_size_divisor=1),
    backbone=dict(_base_.model.backbone, out_indices=(3,), norm_cfg=dict(type="BN", requires_grad=False)),
    neck=dict(type="ChannelMapper", in_channels=[2048], out_channels=256, kernel_size=1, act_cfg=None),
    encoder=dict(num_layers=6, layer_cfg=encoder_layer),
    decoder=dict(num_layers=6, layer_cfg=decoder_layer),
    positional_encoding=dict(num_feats=128, normalize=True),
    bbox_head=dict(type="DETRHead", num_classes=3, loss_cls=loss_cls),
    train_cfg=dict(assigner=dict(type="HungarianAssigner", match_costs=costs)),
    test_cfg=dict(max_per_img=100),
)
del attention, feed_forward, encoder_layer, decoder_layer, costs, loss_cls
optim_wrapper = dict(
    optimizer=dict(lr=1e-4, weight_decay=1e-4),
    clip_grad=dict(max_norm=0.1),
    # The class layer starts untrained, and would learn next to nothing at the rate that suits the rest.
    paramwise_cfg=dict(custom_keys={"backbone": dict(lr_mult=0.1), "bbox_head.fc_cls": dict(lr_mult=100)}),
)
