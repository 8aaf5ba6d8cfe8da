_base_ = "common.py"
shared = dict(classes=["car"], image_size=(16, 32))
model = dict(
    type="BEVDetector",
    backbone=dict(
        type="ViTFeatures",
        pretrained=None,
        vit=dict(width=8, depth=2, heads=1, mlp_width=8, patch=8, grid=(2, 2)),
    ),
    token_dim=8,
    dim=8,
    reach=16,
    cell=4,
    depth_bins=4,
    layers=1,
    heads=1,
    temporal=True,
    segmentation=True,
    **shared,
)
train_dataloader = dict(
    dataset=dict(
        type="FrameDataset",
        path="scenes",
        generate=dict(train=1, val=0, frames=8, size=(18, 32)),
        history=True,
        **shared,
    )
)
