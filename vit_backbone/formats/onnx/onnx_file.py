"""Writing a traced model, once it passes a check in ONNX Runtime."""

import importlib.util
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import InputError
from ...files import PathLike, atomic_path
from ...vit.model import ViT
from . import tensorrt

VERSION = "1"
OPSET = 20
_TOLERANCE = 2e-3  # of an output's largest value, or of 1


def check_exportable(model: nn.Module) -> None:
    for name in ("onnx", "onnxscript", "onnxruntime"):
        if importlib.util.find_spec(name) is None:
            raise InputError(f'export needs {name}. In the checkout, run: pip install ".[onnx]"')
    if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 9):
        raise InputError(f"export needs torch 2.9 or later, not {torch.__version__}.")
    if any(isinstance(module, ViT) and not module.is_exact for module in model.modules()):
        raise InputError("Only speed='exact' can be exported. Take speed out of the config.")
    if sum(4 * parameter.numel() for parameter in model.parameters()) > 2e9:
        raise InputError("The model is past the 2 GB that one ONNX file holds. Use a smaller one.")


def _difference(name: str, found: dict[str, np.ndarray], wanted: dict[str, np.ndarray]) -> float:
    ours, theirs = wanted[name].astype(float), found[name].astype(float)
    if ours.shape != theirs.shape:
        return np.inf
    if name in ("boxes", "labels"):  # equal scores may come in either order, and the last may drop out
        kept = wanted["scores"] > wanted["scores"][-1] + _TOLERANCE
        ours, theirs = (np.c_[outputs["boxes"], outputs["labels"]] for outputs in (wanted, found))
        errors = np.abs(ours[kept, None] - theirs).max(2).min(1)
    else:
        errors = np.abs(ours - theirs)
    return float(errors.max(initial=0) / max(np.abs(ours).max(), 1))


def run_file(session: Any, inputs: Sequence[Tensor]) -> dict[str, np.ndarray]:
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs)}
    return {port.name: x for port, x in zip(session.get_outputs(), session.run(None, feed))}


def compare_with_torch(
    model: nn.Module, trials: Sequence[Sequence[Tensor]], path: PathLike, session: Any
) -> dict[str, Any]:
    """The file must give the outputs of `model` for each of the `trials`."""
    worst = 0.0
    for trial in trials:
        found = run_file(session, trial)
        wanted = {name: value.numpy() for name, value in zip(found, model(*trial))}
        for name in found:
            if not (error := _difference(name, found, wanted)) <= _TOLERANCE:
                raise InputError(
                    f"{path} was not written: in ONNX Runtime its output {name} is off by {error:.1e}. "
                    "Upgrade onnxscript and onnxruntime."
                )
            worst = max(worst, error)
    return {"max_difference": worst}


def write_if_passes(
    program: Any, check: Callable[[Any], dict[str, Any]], about: dict[str, Any], path: PathLike
) -> dict[str, Any]:
    """`check` is given the file's ONNX Runtime session. It raises, or returns entries for the report."""
    import onnxruntime

    program.model.metadata_props.update({"version": VERSION} | {k: json.dumps(v) for k, v in about.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    with atomic_path(path) as scratch:
        scratch.write_bytes((proto := program.model_proto).SerializeToString())
        session = onnxruntime.InferenceSession(scratch, providers=["CPUExecutionProvider"])
        findings = check(session)
    inputs, outputs = (
        {port.name: port.shape for port in side} for side in (session.get_inputs(), session.get_outputs())
    )
    report = {"output": str(path), "inputs": inputs, "outputs": outputs, **findings}
    return report | {"tensorrt_obstacles": tensorrt.obstacles(proto)}
