# The head for real images, fine-tuned on your own frames. Give them with --data, and --val-data.
# What you train from it is for non-commercial use, as it is.
_base_ = "kitti_lift-splat_vit-s.py"

load_from = "real_vit-s"
image_size = (294, 896)
model = dict(image_size=image_size, x_range=None, y_range=None, cell=0.8)
train_dataloader = dict(dataset=dict(image_size=image_size, augmentation=dict(one_camera=True, rotation=180)))
val_dataloader = test_dataloader = dict(dataset=dict(image_size=image_size, history=True))
val_evaluator = test_evaluator = dict(max_range=None)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
