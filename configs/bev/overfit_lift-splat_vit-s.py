# A check of a rig's geometry: learn one annotated frame by heart. Give the frame with --data.
_base_ = "scenes_lift-splat_vit-s.py"

classes = (
    "car", "truck", "bus", "trailer", "construction_vehicle",
    "pedestrian", "motorcycle", "bicycle", "traffic_cone", "barrier",
)  # fmt: skip
image_size = (308, 798)
# Cells are small, because each holds one object of a class and pedestrians stand close together.
model = dict(
    classes=classes,
    image_size=image_size,
    token_dim=64,
    dim=24,
    reach=51.2,
    cell=0.4,
    heights=(-2.0, 4.0),
    view=dict(objects=None, depth_bins=128),
    head=[dict(type="CentreHead")],
)
score_training_frames = True
frame = dict(classes=classes, image_size=image_size, augmentation=None, history=False)
train_dataloader = val_dataloader = test_dataloader = dict(dataset=frame)
del frame
train_cfg = dict(max_iters=250, val_interval=250)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=8e-3, weight_decay=0.05), clip_grad=dict(max_norm=10))
