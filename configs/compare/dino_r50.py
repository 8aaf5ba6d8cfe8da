# A slim DINO, of the DETR family, on the data and the schedule of faster-rcnn_r50.py.
_base_ = "faster-rcnn_r50.py"

attention, feed_forward = dict(embed_dims=256, dropout=0.0), dict(embed_dims=256, feedforward_channels=512)
decoder_layer = dict(
    self_attn_cfg=dict(attention, num_heads=8), cross_attn_cfg=attention, ffn_cfg=feed_forward
)
costs = [
    dict(type="FocalLossCost", weight=2.0),
    dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
    dict(type="IoUCost", weight=2.0),
]
model = dict(
    _delete_=True,
    type="DINO",
    num_queries=100,
    with_box_refine=True,
    as_two_stage=True,
    data_preprocessor=_base_.model.data_preprocessor,
    backbone=dict(_base_.model.backbone, out_indices=(1, 2, 3)),
    neck=dict(
        type="ChannelMapper",
        in_channels=[512, 1024, 2048],
        out_channels=256,
        kernel_size=1,
        act_cfg=None,
        norm_cfg=dict(type="GN", num_groups=32),
        num_outs=4,
    ),
    encoder=dict(num_layers=1, layer_cfg=dict(self_attn_cfg=attention, ffn_cfg=feed_forward)),
    decoder=dict(num_layers=2, layer_cfg=decoder_layer, post_norm_cfg=None),
    positional_encoding=dict(num_feats=128, normalize=True, temperature=20),
    bbox_head=dict(type="DINOHead", num_classes=3, loss_cls=dict(type="FocalLoss", use_sigmoid=True)),
    dn_cfg=dict(group_cfg=dict(dynamic=True, num_dn_queries=50)),
    train_cfg=dict(assigner=dict(type="HungarianAssigner", match_costs=costs)),
    test_cfg=dict(max_per_img=100),
)
del attention, feed_forward, decoder_layer, costs
