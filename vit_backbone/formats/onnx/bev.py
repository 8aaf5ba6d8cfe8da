"""A whole BEV model as one graph, from raw images to all that its heads predict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import InputError
from ...files import PathLike
from ...geometry.frame import Frame, pixel_map
from ...geometry.poses import yaw_pose
from ...geometry.rig import CameraRig
from ...models.bev.augmentation import fit, fitting, rows_above
from ...models.bev.detector import BEVDetector
from ...models.bev.records import Prediction
from ...models.cameras.tokens import CameraTokens
from ...tensors import capturing
from ...vit.images import normalize
from .byte_resize import resize_bytes
from .folding import fold_constants
from .onnx_file import OPSET, check_exportable, compare_with_torch, run_file, write_if_passes

_CHECKED_BOXES = 20  # the best of predict's
_TIE = 1e-4  # a box that scores this close to the graph's last may have given way to another
_TOLERANCE = 0.02  # metres, or of a score


class _Graph(nn.Module):
    """Its inputs are an image for each camera, then any calibration, then any `last_memory` and motion."""

    def __init__(self, model: BEVDetector, frame: Frame, calibration_input: bool) -> None:
        super().__init__()
        self.model, self.rig, self.calibration_input = model, frame.rig, calibration_input
        self.fitted = fit(frame, model.image_size)
        self.edits = [fitting(frame.rig, camera, model.image_size) for camera in range(len(frame.rig))]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.outputs(*inputs).values())

    def outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        model, cameras = self.model, len(self.rig)
        images = [resize_bytes(image, edit.resize).float() / 255 for image, edit in zip(inputs, self.edits)]
        if self.calibration_input:
            tokens = self._encode(images, *inputs[cameras : cameras + 2])
        else:
            cut = tuple(
                image[:, edit.top : edit.top + edit.size[0]] for image, edit in zip(images, self.edits)
            )
            tokens = model.encode([replace(self.fitted, images=cut)])
        if model.view_has_history:
            outputs = model.outputs(tokens, model.grid.align(*inputs[-2:])[None]) | {
                "memory": model.lift(tokens)
            }
        else:
            outputs = model.outputs(tokens)
        return {name: batch[0] for name, batch in outputs.items()}

    def _encode(self, images: list[Tensor], intrinsics: Tensor, poses: Tensor) -> CameraTokens:
        """What `fit` and `encode` do, with the calibration as tensors."""
        rig, encoder, fitted, warped = self.rig, self.model.encoder, [], []
        for image, edit, size, k, pose in zip(images, self.edits, rig.sizes, intrinsics, poses):
            top = rows_above(k, pose, self.model.image_size[1] / max(size), edit.resize[0], edit.size[0])
            image = image.index_select(1, torch.arange(edit.size[0]) + top.long())
            fitted.append(normalize(image, encoder.backbone.mean, encoder.backbone.std))
            shift = top * torch.tensor([[0.0, 0, 0], [0, 0, 1], [0, 0, 0]])
            warped.append((pixel_map(size, replace(edit, top=0)).float() - shift) @ k)
        names = encoder.cameras or rig.names  # the order in which the encoder expects its cameras
        order = [rig.names.index(name) if name in rig.names else 0 for name in names]
        tokens = self.model.encode(
            [[fitted[index] for index in order]],
            mask=[[name in rig.names for name in names]],
            intrinsics=torch.stack([warped[index] for index in order])[None],
            ego_from_camera=torch.stack([poses[index] for index in order])[None],
        )
        return replace(tokens, cameras=replace(tokens.calibration, is_graph_input=True))


def _calibration(rig: CameraRig) -> list[Tensor]:
    return [rig.intrinsics.float(), rig.ego_from_camera.float()]


def _compare_with_predict(
    wanted: Prediction, found: dict[str, np.ndarray], classes: Sequence[str], path: PathLike
) -> dict[str, Any]:
    errors = {
        name: np.abs(values.astype(float) - wanted[name]).max() / max(np.abs(wanted[name]).max(), 1)
        for name, values in found.items()
        if name in wanted and not name.startswith(("boxes", "labels", "scores"))
    }
    best = wanted.boxes
    if len(best):
        best = best[best.scores > found["scores"].min() + _TIE][:_CHECKED_BOXES]
        labels = np.array([classes.index(label) for label in best.labels])
        rows = _box_rows(found["boxes"], found["labels"], found["scores"])
        gaps = np.abs(_box_rows(best.values, labels, best.scores)[:, None] - rows)
        errors["boxes"] = gaps.max(2).min(1).max(initial=0)
    for name, error in errors.items():
        if not error <= _TOLERANCE:
            raise InputError(
                f"{path} was not written: on this frame, its {name} are {error:.2g} off predict's. "
                "Upgrade onnxscript and onnxruntime."
            )
    return {"boxes": len(best), "box_difference": float(errors.get("boxes", 0))}


def _box_rows(boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.c_[boxes[:, :6], np.cos(boxes[:, 6]), np.sin(boxes[:, 6]), labels, scores]


@torch.no_grad()
def export_bev(
    model: BEVDetector, frame: Frame, path: PathLike, calibration_input: bool = False, notice: str = ""
) -> dict[str, Any]:
    """For this frame's cameras and image sizes. Its calibration is built in, unless `calibration_input`."""
    check_exportable(model)
    graph, rig = _Graph(model, frame, calibration_input).eval(), frame.rig
    (predicted,) = model.detect([frame])
    names, example, other = list(rig.names), list(frame.images), [image.flip(2) for image in frame.images]
    if calibration_input:
        if any(lens.model != "pinhole" for lens in rig.lenses):
            raise InputError(
                "--calibration-input is for pinhole cameras. Leave it out, or undistort the images."
            )
        names, example = [*names, "intrinsics", "ego_from_camera"], example + _calibration(rig)
        other += _calibration(rig.moved(yaw_pose(0.7, -0.4, 0.3)))
    if model.view_has_history:
        names += ["last_memory", "last_from_now"]
        example += [torch.zeros(model.dim, *model.grid.shape), torch.eye(4)]
    outputs = graph.outputs(*example)
    if model.view_has_history:
        other += [outputs["memory"].contiguous(), torch.from_numpy(yaw_pose(3, 1, 0.64)).float()]
    with capturing():
        program = torch.onnx.export(
            fold_constants(graph, example),
            tuple(example),
            input_names=names,
            output_names=list(outputs),
            opset_version=OPSET,
            verbose=False,
        )
    about = {"classes": model.classes, "reach": model.grid.reach, "cameras": rig.names, "notice": notice}
    about |= {"x_range": model.grid.edges[0], "y_range": model.grid.edges[1]}

    def check(session: Any) -> dict[str, Any]:
        findings = _compare_with_predict(predicted, run_file(session, example), model.classes, path)
        return findings | compare_with_torch(graph, [example, other], path, session)

    return write_if_passes(program, check, about, path)
