_base_ = "common.py"
model = dict(
    type="ViTClassifier",
    classes=None,
    image_size=(16, 16),
    pretrained=None,
    vit=dict(width=8, depth=2, heads=1, mlp_width=8, patch=8, grid=(2, 2)),
)
train_dataloader = dict(dataset=dict(type="ClassFolders", root="classes", split="train"))
