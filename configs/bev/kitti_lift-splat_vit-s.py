# Lift-Splat on KITTI, which starts from a run of kitti_objects_vit-s.py. Give the folder with --data.
_base_ = "kitti_objects_vit-s.py"

load_from = "runs/kitti/iter_4000.pth"
model = dict(
    x_range=(0, 48),
    y_range=(-32, 32),
    cell=0.5,
    heights=(-1.5, 3.5),
    view=dict(type="LiftSplat", objects=dict(type="ImageHead")),
    head=[dict(type="CentreHead", temporal=True), dict(type="VehicleMapHead")],
)
train_dataloader = dict(dataset=dict(augmentation=dict(rotation=10, shift=1.0, mirror=True)))
train_cfg = dict(max_iters=1000, val_interval=1000)
