# The recipe of heads/real_vit-s.safetensors: all of a KITTI folder, and one nuScenes scene.
_base_ = "kitti_objects_vit-s.py"

image_size = (294, 896)
model = dict(image_size=image_size)
kitti = dict(_base_.train_dataloader.dataset, rename=dict(van="car"))  # as nuScenes labels them
scene = dict(
    type="FrameDataset",
    path="data/nuscenes-0916",
    box_layout="bevformer",
    classes=_base_.classes,
    image_size=image_size,
    augmentation=dict(kitti["augmentation"], zoom=(0.7, 1.1), one_camera=True),
)
sources = [kitti, dict(kitti, split="val"), dict(type="RepeatDataset", times=12, dataset=scene)]
train_dataloader = dict(dataset=dict(_delete_=True, type="ConcatDataset", datasets=sources))
val_cfg = val_dataloader = val_evaluator = None
del kitti, scene, sources
