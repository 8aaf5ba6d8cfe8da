# Lift-Splat on KITTI, over a ViT-S that learns through LoRA. It needs a GPU, and peft.
# Give the folder with --data.
_base_ = "kitti_objects_vit-s.py"

model = dict(
    backbone=dict(vit=dict(lora=dict(rank=16, layers=("qkv", "proj", "fc1", "fc2")))),
    freeze_backbone=False,
    feature_cache=None,
    reach=50,
    cell=0.5,
    heights=(-1.5, 3.5),
    view=dict(type="LiftSplat", objects=dict(type="ImageHead")),
    head=[dict(type="CentreHead", temporal=True), dict(type="VehicleMapHead")],
)
# Turning the ego frame shows the grid's layers every direction, though KITTI's camera looks ahead.
augmentation = dict(zoom=(0.7, 1.4), image_shift=0.1, variants=None, rotation=180)
train_dataloader = dict(batch_size=4, dataset=dict(augmentation=augmentation))
del augmentation
optim_wrapper = dict(constructor="ViTLayerDecay", paramwise_cfg=dict(lora_lr_mult=0.2))
