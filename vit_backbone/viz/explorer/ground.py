"""The explorer's ground from above: the patches that each cell reads, and those that each box rests on."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...geometry.frame import Frame, ImageEdit
from ...geometry.rig import CameraRig
from ...models.bev.augmentation import fit
from ...models.bev.detector import BEVDetector
from ...models.bev.grid import BEVGrid
from ...models.bev.pillars import PILLAR
from ...vit.spec import Grid
from .. import views
from ..overhead import Overhead
from . import jpeg_url

_GRID = BEVGrid(reach=24, cell=1.5, heights=(-0.4, 2.8))
_BOXES, _LOWEST_SCORE = 12, 0.3  # each box costs a backward pass


def describe_ground(
    frame: Frame, grids: list[Grid], patch: int, detector: BEVDetector | None
) -> dict[str, Any]:
    """`grids` are the page's patches. `boxes` is None without a detector."""
    small, above = views.thumbnails(frame), Overhead(_GRID.reach)
    above.paint_ground(small.rig, views.pictures(small))
    above.draw_rings(10)
    sizes = [(rows * patch, columns * patch) for rows, columns in grids]
    rig = frame.edited([ImageEdit(size, size) for size in sizes]).rig
    return {
        "side": _GRID.side,
        "reach": _GRID.reach,
        "picture": jpeg_url(above.image),
        "reads": _pillar_patches(rig, patch),
        "boxes": None if detector is None else _boxes(detector, frame, rig, patch),
    }


def _patches_at(pixels: Tensor, width: int, patch: int) -> Tensor:
    column, row = ((pixels + 0.5) // patch).long().unbind(-1)
    return row * (width // patch) + column


def _pillar_patches(rig: CameraRig, patch: int) -> list[list[list[int]]]:
    """For each camera and cell. A cell's pillar is a few points, spread evenly over the grid's heights."""
    low, high = _GRID.heights
    heights = low + (torch.arange(PILLAR) + 0.5) * (high - low) / PILLAR
    pillars = F.pad(_GRID.centres(), (0, 1))[:, None] + F.pad(heights[:, None], (2, 0))
    pixels, visible = (x.unflatten(1, (-1, PILLAR)) for x in rig.project(pillars.flatten(0, 1)))
    return [
        [patches[landed].unique().tolist() for patches, landed in zip(_patches_at(at, width, patch), seen)]
        for at, seen, (_, width) in zip(pixels, visible, rig.sizes)
    ]


def _boxes(detector: BEVDetector, frame: Frame, rig: CameraRig, patch: int) -> list[dict[str, Any]]:
    """The best boxes, each with every patch's share of the gradient of its score.

    A gradient shows what any view transform and head read, also ones that we have never seen.
    """
    tokens = detector.encode([fit(frame, detector.image_size)])
    features, boxes = tokens.features.clone().requires_grad_(), []
    with torch.enable_grad():
        outputs = detector.outputs(replace(tokens, features=features))
        scores = outputs["scores"][0].unbind() if "scores" in outputs else ()
    places = _page_patches(tokens.calibration.intrinsics[0], features.shape[2:4], tokens.stride, rig, patch)
    sure = sorted((i for i, x in enumerate(scores) if x >= _LOWEST_SCORE), key=lambda i: -scores[i].item())
    for index in sure[:_BOXES]:
        sizes = torch.autograd.grad(scores[index], features, retain_graph=True)[0][0].norm(dim=-1)
        sizes = (sizes * tokens.real[0]).flatten(1)
        shares = [
            torch.bincount(at, own / sizes.sum().clamp(min=1e-30), height * width // patch**2)
            for at, own, (height, width) in zip(places, sizes.double(), rig.sizes)
        ]
        boxes.append(
            {
                "label": detector.classes[int(outputs["labels"][0, index])],
                "score": scores[index].item(),
                "box": outputs["boxes"][0, index, :7].tolist(),
                "shares": [own.round(decimals=5).tolist() for own in shares],
            }
        )
    return boxes


def _page_patches(intrinsics: Tensor, shape: Any, stride: int, rig: CameraRig, patch: int) -> list[Tensor]:
    """For each camera, the page's patch under each token of the detector, which sees another crop."""
    centres = (torch.cartesian_prod(*map(torch.arange, shape)).flip(1) + 0.5) * stride - 0.5
    places = []
    for theirs, ours, (height, width) in zip(intrinsics, rig.intrinsics.float(), rig.sizes):
        pixels = (F.pad(centres, (0, 1), value=1.0) @ (ours @ theirs.inverse()).T)[:, :2]
        inside = pixels.clamp(min=0).minimum(torch.tensor([width - 1, height - 1]))
        places.append(_patches_at(inside, width, patch))
    return places
