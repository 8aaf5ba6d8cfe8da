# The recipe of heads/real_vit-s.safetensors: all of a KITTI folder, one nuScenes scene and one of Lyft's.
# It trains on fewer rows than it is used on, which is quicker. Export it with fine-tune_objects_vit-s.py.
_base_ = "kitti_lift-splat_vit-s.py"

image_size = (210, 896)
model = dict(image_size=image_size, x_range=None, y_range=None, cell=0.8)
# Turning the ego frame shows the grid's layers every direction, with one camera at a time.
augmentation = dict(_base_.train_dataloader.dataset.augmentation, rotation=180)
kitti = dict(
    _base_.train_dataloader.dataset,
    image_size=image_size,
    augmentation=dict(augmentation, zoom=(1.0, 1.6)),  # its lens is wider than the others
    rename=dict(van="car"),  # as the others do
)
scene = dict(
    type="FrameDataset",
    classes=_base_.classes,
    image_size=image_size,
    augmentation=dict(augmentation, zoom=(0.7, 1.1), one_camera=True),
)
scenes = [dict(scene, path="data/nuscenes-0916", box_layout="bevformer"), dict(scene, path="data/lyft-a005")]
sources = [
    kitti,
    dict(kitti, split="val"),
    *(dict(type="RepeatDataset", times=18, dataset=x) for x in scenes),
]
train_dataloader = dict(dataset=dict(_delete_=True, type="ConcatDataset", datasets=sources))
train_cfg = dict(max_iters=1500)
val_cfg = val_dataloader = val_evaluator = None
del augmentation, kitti, scene, scenes, sources
