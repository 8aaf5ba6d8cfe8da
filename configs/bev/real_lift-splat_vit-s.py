# The recipe of heads/real_vit-s.safetensors: all of a KITTI folder, one nuScenes scene and one of Lyft's.
_base_ = "kitti_lift-splat_vit-s.py"

image_size = (266, 896)
model = dict(image_size=image_size)
kitti = dict(_base_.train_dataloader.dataset, rename=dict(van="car"))  # as nuScenes and Lyft label them
scene = dict(
    type="FrameDataset",
    classes=_base_.classes,
    image_size=image_size,
    augmentation=dict(kitti["augmentation"], zoom=(0.7, 1.2), one_camera=True),
)
scenes = [dict(scene, path="data/nuscenes-0916", box_layout="bevformer"), dict(scene, path="data/lyft-a005")]
sources = [
    kitti,
    dict(kitti, split="val"),
    *(dict(type="RepeatDataset", times=12, dataset=x) for x in scenes),
]
train_dataloader = dict(dataset=dict(_delete_=True, type="ConcatDataset", datasets=sources))
val_cfg = val_dataloader = val_evaluator = None
del kitti, scene, scenes, sources
