"""Graphs with a free batch, height and width: a ViT, or a detector's backbone and neck."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import InputError
from ...files import PathLike
from ...tensors import capturing
from ...vit.model import ViT
from .onnx_file import OPSET, check_exportable, compare_with_torch, write_if_passes


class _Tokens(nn.Module):
    def __init__(self, vit: ViT) -> None:
        super().__init__()
        self.vit = vit

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        out = self.vit(images)
        return out.patches.unflatten(1, out.grid), out.pooled


def _trace(model: nn.Module, example: Tensor, outputs: Sequence[str]) -> Any:
    for vit in model.modules():
        if isinstance(vit, ViT) and vit.spec.grid_bound:
            raise InputError(
                f"A ViT with {vit.spec.grid_bound} exports only at a fixed size, inside a BEV model."
            )
    axes = {axis: torch.export.Dim.DYNAMIC for axis in (0, 2, 3)}
    with capturing():
        program = torch.onnx.export(
            model,
            (example,),
            input_names=["images"],
            output_names=list(outputs),
            dynamic_shapes=(axes,),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    shape: Any = program.model.graph.inputs[0].shape
    program.rename_axes({shape[axis]: name for axis, name in zip(axes, ("batch", "height", "width"))})
    return program


def _noise(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def export_backbone(vit: ViT, path: PathLike) -> dict[str, Any]:
    """A ViT's patches and pooled token. It is checked at sizes other than the one that it was traced at."""
    check_exportable(vit)
    model, patch = _Tokens(vit).eval(), vit.spec.patch
    program = _trace(model, torch.zeros(2, 3, 5 * patch + 3, 7 * patch + 5), ["patches", "pooled"])
    sizes = ((1, 3, 16 * patch, 16 * patch), (3, 3, 9 * patch + 1, 4 * patch - 2), (1, 3, patch, 41 * patch))
    about = {"mean": vit.mean, "std": vit.std, "patch": patch}
    trials = [[_noise(*size)] for size in sizes]
    return write_if_passes(program, partial(compare_with_torch, model, trials, path), about, path)


@torch.no_grad()
def export_maps(
    backbone: nn.Module, neck: nn.Module | None, about: dict[str, Any], path: PathLike
) -> dict[str, Any]:
    """The maps that a detector's heads read. The graph finds each image's padding, as the model does."""
    model = nn.Sequential(backbone, *([] if neck is None else [neck])).eval()
    check_exportable(model)
    example = _noise(2, 3, 290, 422)  # large and uneven, or the tracer would take a side of 1 or 2 for fixed
    program = _trace(model, example, [f"map_{index}" for index in range(len(model(example)))])
    padded = [
        F.pad(_noise(1, 3, h, w), (0, 192 - w, 0, 160 - h)) for h, w in ((150, 70), (97, 181), (40, 55))
    ]
    sizes = ((128, 256), (203, 77), (416, 864))  # the last is past the default token budget
    trials = [[torch.cat(padded)], *([_noise(1, 3, *size)] for size in sizes)]
    return write_if_passes(program, partial(compare_with_torch, model, trials, path), about, path)
