"""A whole BEV model as one graph, from raw images to boxes."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import InputError
from ...files import PathLike
from ...geometry.frame import Frame, pixel_map
from ...geometry.poses import yaw_pose
from ...geometry.rig import CameraRig
from ...models.bev.augmentation import fit, fitting, rows_above
from ...models.bev.choice import AnyBEVModel
from ...models.bev.model import MAX_BOXES
from ...models.bev.objects.model import ObjectModel
from ...models.cameras.tokens import CameraTokens
from ...tensors import capturing, resize_smoothly
from ...vit.images import normalize
from .folding import fold_constants
from .onnx_file import OPSET, check_exportable, write_checked


class _Detector(nn.Module):
    """Its inputs are an image for each camera, then any calibration, then any `last_memory` and motion."""

    def __init__(self, model: AnyBEVModel, frame: Frame, calibration_input: bool) -> None:
        super().__init__()
        self.model, self.frame, self.calibration_input = model, frame, calibration_input

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        model, cameras = self.model, len(self.frame.rig)
        images = tuple(image.float() / 255 for image in inputs[:cameras])
        if self.calibration_input:
            tokens = self._encode(images, *inputs[cameras : cameras + 2])
        else:
            tokens = model.encoder.encode_frames(
                [fit(replace(self.frame, images=images), model.spec.image_size)]
            )
        if isinstance(model, ObjectModel):  # its velocities come from matching boxes, outside the graph
            boxes, labels, scores = model.boxes_in(tokens)
            return boxes[0, :, :7], labels[0], scores[0]
        tokens, log_depths = model.depth(tokens)
        bev = memory = model.view_transform(tokens, log_depths)
        if model.spec.temporal:
            bev = model.view_transform(tokens, log_depths, model.grid.align(*inputs[-2:])[None])
        bev = model.trunk(bev)
        found = [field[0] for field in model.head.detect(bev, MAX_BOXES)]
        vehicles = () if model.segmentation is None else (model.segmentation(bev)[0].sigmoid(),)
        return (*found, *vehicles, *((memory[0],) if model.spec.temporal else ()))

    def _encode(self, images: tuple[Tensor, ...], intrinsics: Tensor, poses: Tensor) -> CameraTokens:
        """What `fit` and `encode_frames` do, with the calibration as tensors."""
        rig, encoder, target = self.frame.rig, self.model.encoder, self.model.spec.image_size
        fitted, warped = [], []
        for camera, (image, k, pose) in enumerate(zip(images, intrinsics, poses)):
            edit = replace(fitting(rig, camera, target), top=0)
            top = rows_above(k, pose, target[1] / max(rig.sizes[camera]), edit.resize[0], edit.size[0])
            rows = torch.arange(edit.size[0]) + top.long()
            image = resize_smoothly(image[None], edit.resize)[0].index_select(1, rows)
            fitted.append(normalize(image, encoder.backbone.mean, encoder.backbone.std))
            shift = top * torch.tensor([[0.0, 0, 0], [0, 0, 1], [0, 0, 0]])
            warped.append((pixel_map(rig.sizes[camera], edit).float() - shift) @ k)
        names = encoder.cameras or rig.names  # the order in which the encoder expects its cameras
        present = [name in rig.names for name in names]
        order = [rig.names.index(name) if name in rig.names else 0 for name in names]
        tokens = encoder(
            [[fitted[index] for index in order]],
            mask=[present],
            intrinsics=torch.stack([warped[index] for index in order])[None],
            ego_from_camera=torch.stack([poses[index] for index in order])[None],
        )
        return replace(tokens, cameras=replace(tokens.calibration, is_graph_input=True))


def _calibration(rig: CameraRig) -> list[Tensor]:
    return [rig.intrinsics.float(), rig.ego_from_camera.float()]


@torch.no_grad()
def export_bev(
    model: AnyBEVModel, frame: Frame, path: PathLike, calibration_input: bool = False
) -> dict[str, Any]:
    """For this frame's cameras and image sizes. Its calibration is built in, unless `calibration_input`."""
    check_exportable(model)
    detector, spec, rig = _Detector(model, frame, calibration_input).eval(), model.spec, frame.rig
    names, outputs = list(rig.names), ["boxes", "labels", "scores", *["vehicles"] * spec.segmentation]
    example, other = list(frame.images), [image.flip(2) for image in frame.images]
    if calibration_input:
        if any(lens.model != "pinhole" for lens in rig.lenses):
            raise InputError(
                "--calibration-input is for pinhole cameras. Leave it out, or undistort the images."
            )
        model.encoder.encode_frames(
            [fit(frame, spec.image_size)]
        )  # which refuses cameras that the model does not know
        names, example = [*names, "intrinsics", "ego_from_camera"], example + _calibration(rig)
        other += _calibration(rig.moved(yaw_pose(0.7, -0.4, 0.3)))
    if spec.temporal and not isinstance(model, ObjectModel):
        names, outputs = [*names, "last_memory", "last_from_now"], [*outputs, "memory"]
        example += [torch.zeros(spec.dim, *model.grid.shape), torch.eye(4)]
        other += [detector(*example)[-1].contiguous(), torch.from_numpy(yaw_pose(3, 1, 0.64)).float()]
    with capturing():
        graph = fold_constants(detector, example)
        program = torch.onnx.export(
            graph, tuple(example), input_names=names, output_names=outputs, opset_version=OPSET, verbose=False
        )
    about = {"classes": spec.classes, "reach": spec.reach, "cameras": rig.names}
    about |= {"x_range": model.grid.edges[0], "y_range": model.grid.edges[1]}
    return write_checked(program, detector, [example, other], about, path)
