"""Models as ONNX files, each checked in ONNX Runtime against torch before it is kept."""

import importlib.util
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..bev.model import MAX_BOXES, BEVModel
from ..errors import InputError
from ..files import PathLike, atomic_path
from ..geometry.frame import Frame
from ..models.vit import ViT
from ..tensors import capturing
from .folding import fold_constants

VERSION = "1"
_OPSET = 20
_TOLERANCE = 2e-3  # of an output's largest value, or of 1


class _Backbone(nn.Module):
    def __init__(self, vit: ViT) -> None:
        super().__init__()
        self.vit = vit

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        out = self.vit(images)
        return out.patches.unflatten(1, out.grid), out.pooled


class _Detector(nn.Module):
    """One image a camera, and for a temporal model the last frame's `memory` and the motion since."""

    def __init__(self, model: BEVModel, frame: Frame) -> None:
        super().__init__()
        self.model, self.frame = model, frame

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        model, cameras = self.model, len(self.frame.rig)
        frame = replace(self.frame, images=tuple(image / 255 for image in inputs[:cameras]))
        tokens, log_depths = model.camera_features([frame])
        bev = memory = model.view_transform(tokens, log_depths)
        if model.spec.temporal:
            bev = model.view_transform(tokens, log_depths, model.grid.align(*inputs[cameras:])[None])
        bev = model.trunk(bev)
        found = [field[0] for field in model.head.detect(bev, MAX_BOXES)]
        vehicles = () if model.segmentation is None else (model.segmentation(bev)[0].sigmoid(),)
        return (*found, *vehicles, *((memory[0],) if model.spec.temporal else ()))


def _require(*vits: ViT) -> None:
    for name in ("onnx", "onnxscript", "onnxruntime"):
        if importlib.util.find_spec(name) is None:
            raise InputError(f'export needs {name}. In the checkout, run: pip install ".[onnx]"')
    if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 9):
        raise InputError(f"export needs torch 2.9 or later, not {torch.__version__}.")
    if any(not vit.is_exact for vit in vits):
        raise InputError("Only speed='exact' can be exported. Take speed out of the config.")


def _difference(name: str, found: dict[str, np.ndarray], wanted: dict[str, np.ndarray]) -> float:
    ours, theirs = wanted[name].astype(float), found[name].astype(float)
    if ours.shape != theirs.shape:
        return np.inf
    if name in ("boxes", "labels"):  # equal scores may come in either order, and the last may drop out
        kept = wanted["scores"] > wanted["scores"][-1] + _TOLERANCE
        ours, theirs = (np.c_[own["boxes"], own["labels"]] for own in (wanted, found))
        errors = np.abs(ours[kept, None] - theirs).max(2).min(1)
    else:
        errors = np.abs(ours - theirs)
    return float(errors.max(initial=0) / max(np.abs(ours).max(), 1))


def _write(
    program: Any, model: nn.Module, trials: Sequence[Sequence[Tensor]], about: dict[str, Any], path: PathLike
) -> dict[str, Any]:
    import onnxruntime

    program.model.metadata_props.update({"version": VERSION} | {k: json.dumps(v) for k, v in about.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    with atomic_path(path) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())
        session = onnxruntime.InferenceSession(scratch, providers=["CPUExecutionProvider"])
        inputs, outputs = (
            {port.name: port.shape for port in side} for side in (session.get_inputs(), session.get_outputs())
        )
        worst = 0.0
        for trial in trials:
            found = dict(zip(outputs, session.run(None, {k: x.numpy() for k, x in zip(inputs, trial)})))
            wanted = {name: value.numpy() for name, value in zip(outputs, model(*trial))}
            for name in outputs:
                if not (error := _difference(name, found, wanted)) <= _TOLERANCE:
                    raise InputError(
                        f"{path} was not written: in ONNX Runtime its output {name} is off by {error:.1e}. "
                        "Upgrade onnxscript and onnxruntime."
                    )
                worst = max(worst, error)
    return {"output": str(path), "inputs": inputs, "outputs": outputs, "max_difference": worst}


def _check_size(model: nn.Module) -> None:
    if sum(4 * parameter.numel() for parameter in model.parameters()) > 2e9:
        raise InputError("The model is past the 2 GB that one ONNX file holds. Use a smaller one.")


@torch.no_grad()
def export_backbone(vit: ViT, path: PathLike) -> dict[str, Any]:
    """Any batch, height and width. It is checked at sizes other than the one that it was traced at."""
    _require(vit)
    _check_size(vit)
    if vit.spec.grid_bound:
        raise InputError(
            f"A ViT with {vit.spec.grid_bound} exports only at a fixed size, inside a BEV model."
        )
    model, patch = _Backbone(vit).eval(), vit.spec.patch
    axes = {axis: torch.export.Dim.DYNAMIC for axis in (0, 2, 3)}
    with capturing():
        program = torch.onnx.export(
            model,
            (torch.zeros(2, 3, 5 * patch + 3, 7 * patch + 5),),
            input_names=["images"],
            output_names=["patches", "pooled"],
            dynamic_shapes=(axes,),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    shape: Any = program.model.graph.inputs[0].shape
    program.rename_axes({shape[axis]: name for axis, name in zip(axes, ("batch", "height", "width"))})
    generator = torch.Generator().manual_seed(0)
    sizes = ((1, 3, 16 * patch, 16 * patch), (3, 3, 9 * patch + 1, 4 * patch - 2), (1, 3, patch, 41 * patch))
    trials = [[torch.randn(size, generator=generator)] for size in sizes]
    return _write(program, model, trials, {"mean": vit.mean, "std": vit.std, "patch": patch}, path)


@torch.no_grad()
def export_bev(model: BEVModel, frame: Frame, path: PathLike) -> dict[str, Any]:
    """The whole model for this frame's rig, from raw images to boxes."""
    _require(*(module for module in model.modules() if isinstance(module, ViT)))
    _check_size(model)
    detector, spec = _Detector(model, frame).eval(), model.spec
    names, outputs = list(frame.rig.names), ["boxes", "labels", "scores", *["vehicles"] * spec.segmentation]
    example, other = list(frame.images), [image.flip(2) for image in frame.images]
    if spec.temporal:
        names, outputs = [*names, "last_memory", "last_from_now"], [*outputs, "memory"]
        example += [torch.zeros(spec.dim, model.grid.side, model.grid.side), torch.eye(4)]
        motion = torch.tensor([[0.8, -0.6, 0, 3], [0.6, 0.8, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]])
        other += [detector(*example)[-1].contiguous(), motion]
    with capturing():
        graph = fold_constants(detector, example)
        program = torch.onnx.export(
            graph,
            tuple(example),
            input_names=names,
            output_names=outputs,
            opset_version=_OPSET,
            verbose=False,
        )
    return _write(program, detector, [example, other], {"classes": spec.classes, "reach": spec.reach}, path)
