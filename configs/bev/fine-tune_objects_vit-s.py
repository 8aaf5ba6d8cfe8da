# The head for real images, fine-tuned on your own frames. Give them with --data, and --val-data.
# What you train from it is for non-commercial use, as it is.
_base_ = "kitti_objects_vit-s.py"

load_from = "real_vit-s"
image_size = (294, 896)
model = dict(image_size=image_size)
train_dataloader = dict(dataset=dict(image_size=image_size, augmentation=dict(one_camera=True)))
val_dataloader = test_dataloader = dict(dataset=dict(image_size=image_size, history=True))
val_evaluator = test_evaluator = dict(max_range=None)
train_cfg = dict(max_iters=1000, val_interval=1000)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
