_base_ = "common.py"
model = dict(
    type="WaypointPlanner",
    backbone=dict(
        type="ViTFeatures",
        pretrained=None,
        vit=dict(width=8, depth=2, heads=1, mlp_width=8, patch=8, grid=(2, 2)),
    ),
    image_size=(16, 32),
    dim=8,
    layers=1,
    heads=1,
)
train_dataloader = dict(
    dataset=dict(type="DriveDataset", path="scenes", generate=dict(train=1, val=0, frames=8, size=(18, 32)))
)
