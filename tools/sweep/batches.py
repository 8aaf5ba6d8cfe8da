"""Small random batches, in each library's form."""

from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData, PixelData

from vit_backbone.engine.configs import kind

SEGMENTATION_SIZE = (64, 64)


def detection_batch(model: dict) -> dict[str, Any]:
    from mmdet.testing import demo_mm_inputs, demo_track_inputs

    if "Track" in kind(model.get("data_preprocessor", {})):
        data = demo_track_inputs(1, 2, [[3, 128, 160]], num_classes=2, with_mask=True, num_items=[2])
        for index, frame in enumerate(data["data_samples"][0]):
            frame.gt_instances.labels.zero_()
            frame.set_metainfo({"frame_id": index, "ori_video_length": 2})
        return data
    size = (
        256 if "num_queries" in model or "NAS" in str(model.get("neck")) else 128
    )  # enough cells to pick from
    size = model.get("bbox_head", {}).get("anchor_generator", {}).get("input_size") or size  # SSD's is fixed
    count = 2 if "'BN'" in str(model.get("roi_head")) else 1
    boxes = "boxtype2tensor" in model.get("data_preprocessor", {})
    shapes, items = [[3, size, size]] * count, [2] * count
    data = demo_mm_inputs(count, shapes, items, 2, with_mask=True, with_semantic=True, use_box_type=boxes)
    for sample in data["data_samples"]:
        sample.gt_instances.labels.zero_()
        if kind(model) == "FastRCNN":
            sample.proposals = sample.gt_instances.new()
            sample.proposals.bboxes = sample.gt_instances.bboxes
        sample.gt_sem_seg.sem_seg = sample.gt_sem_seg.sem_seg.long()
        sample.set_metainfo({"scale_factor": (1.0, 1.0), "border": [0, size, 0, size]})
        if "language_model" in model:
            sample.set_metainfo({"text": ("cat", "dog"), "custom_entities": True, "tokens_positive": None})
    return data


def segmentation_batch(model: dict) -> dict[str, Any]:
    """Two images, since pooling heads hold batch norm."""
    from mmseg.structures import SegDataSample

    samples = []
    for _ in range(2):
        sample = SegDataSample(metainfo={"ori_shape": SEGMENTATION_SIZE, "img_shape": SEGMENTATION_SIZE})
        sample.gt_sem_seg = PixelData(data=torch.randint(2, (1, *SEGMENTATION_SIZE)))
        samples.append(sample)
    return {"inputs": list(torch.randint(256, (2, 3, *SEGMENTATION_SIZE)).byte()), "data_samples": samples}


def monocular_batch(model: dict) -> dict[str, Any]:
    """One car, 10 m in front of the camera."""
    from mmdet3d.structures import CameraInstance3DBoxes, Det3DDataSample

    side, width = 128, 9 if model["bbox_head"].get("pred_velo") else 7
    camera = np.array([[100.0, 0, 64, 0], [0, 100, 64, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    about = {"cam2img": camera.tolist(), "box_type_3d": CameraInstance3DBoxes, "trans_mat": np.eye(3)}
    sizes = {"img_shape": (side, side), "ori_shape": (side, side), "scale_factor": np.ones(2)}
    sample, label = Det3DDataSample(metainfo=about | sizes | {"affine_aug": False}), torch.zeros(1).long()
    sample.gt_instances = InstanceData(bboxes=torch.tensor([[44.0, 54, 84, 74]]), labels=label)
    sample.gt_instances_3d = InstanceData(
        bboxes_3d=CameraInstance3DBoxes(torch.tensor([[0, 1, 10, 4, 2, 2, 0, 0, 0]])[:, :width], width),
        labels_3d=label,
        attr_labels=label,
        centers_2d=torch.tensor([[64.0, 64]]),
        depths=torch.tensor([10.0]),
    )
    return {"inputs": {"img": [torch.randint(256, (3, side, side)).byte()]}, "data_samples": [sample]}


def scene_batch(model: dict) -> dict[str, Any]:
    """One box, 3 m ahead, for models that place the image in 3D. With points for a lidar branch."""
    from mmdet3d.structures import DepthInstance3DBoxes, Det3DDataSample, LiDARInstance3DBoxes, PointData

    indoors = model.get("coord_type") == "DEPTH" or kind(model) == "ImVoteNet"
    side, views = 128, 2 if kind(model) == "MultiViewDfM" else 0
    camera = np.array([[100.0, 0, 64, 0], [0, 100, 64, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    if indoors:  # y is forward
        boxes, centre = DepthInstance3DBoxes, torch.tensor([0.0, 3, 0])
        about: dict[str, Any] = {"depth2img": camera[:3, :3] @ np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])}
    else:  # x is forward
        boxes, centre = LiDARInstance3DBoxes, torch.tensor([3.0, 0, 0])
        pose = np.array([[0.0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
        about = {"lidar2img": camera @ pose}
        if views:
            about = {"lidar2cam": [pose] * views, "ori_cam2img": [camera] * views, "num_ref_frames": 0}
    about |= {"num_views": views} if views else {"scale_factor": (1.0, 1.0)}
    sizes = {"img_shape": (side, side), "ori_shape": (side, side)}
    sample, label = Det3DDataSample(metainfo=about | sizes | {"box_type_3d": boxes}), torch.zeros(1).long()
    sample.gt_instances = InstanceData(bboxes=torch.tensor([[34.0, 34, 94, 94]]), labels=label)
    box = torch.cat([centre, torch.tensor([3.9, 1.6, 1.6, 0.1])])[None]
    sample.gt_instances_3d = InstanceData(bboxes_3d=boxes(box, origin=(0.5, 0.5, 0.5)), labels_3d=label)
    sample.gt_pts_seg = PointData()
    inputs = {"img": [torch.randint(256, (views, 3, side, side) if views else (3, side, side)).byte()]}
    if "pts_backbone" in model:
        inputs["points"] = [torch.cat([centre + 2 * torch.rand(2500, 3) - 1, torch.rand(2500, 1)], 1)]
    return {"inputs": inputs, "data_samples": [sample]}
