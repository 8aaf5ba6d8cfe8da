"""What the explorer page shows: tokens, attention, merging and BEV cells, for an image or a frame."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import InputError
from ...files import atomic_path
from ...geometry.frame import Frame
from ...models.bev.detector import BEVDetector
from ...vit.images import fit_image
from ...vit.model import ViT
from ...vit.spec import Grid
from .. import views
from ..plots import plot_vit
from . import data_url, jpeg_url, packed, render_page
from .ground import describe_ground

_WEIGHTS_STORED = 30e6  # of attention, in a page
_ATTENTION_BYTES = 11e6  # which leaves 4 MB for the rest
_PICTURE_PIXELS = 5e6  # in a page
_LEVELS = (31, 15, 11, 7, 3, 1)


def _grids(images: Sequence[Tensor], vit: ViT) -> list[Grid]:
    """As many patches as the page can hold the attention of, in each image's own shape."""
    count = math.sqrt(_WEIGHTS_STORED / (len(images) * vit.spec.depth * vit.spec.heads))
    count = min(count, 1024)
    rows = [
        min(max(round(math.sqrt(count * image.shape[1] / image.shape[2])), 1), int(count)) for image in images
    ]
    return [(height, max(int(count / height), 1)) for height in rows]


def _stored(weights: Tensor, prefix: int, levels: int) -> dict[str, Any]:
    """Square roots: each row's peak and its sum over the patches in 15 bits, and steps up to that peak."""
    roots, totals = weights[..., prefix:].sqrt(), weights[..., prefix:].sum(-1).sqrt()
    peaks = roots.amax(-1, keepdim=True).clamp(min=1e-10)
    steps = roots.mul_(levels / peaks).round_().byte()
    exact = {"peaks": peaks, "totals": totals.clamp(max=1)}
    return {"levels": levels, "steps": packed(steps)} | {
        name: packed((32767 * values).round().short()) for name, values in exact.items()
    }


def _picture(photo: Tensor, count: int) -> str:
    """One of `count` photos, with as much detail for the zoom as the page has room for."""
    scale = min(math.sqrt(_PICTURE_PIXELS / max(count, 3) / photo[0].numel()), 4096 / max(photo.shape), 1)
    height, width = (max(round(side * scale), 1) for side in photo.shape[1:])
    return jpeg_url(fit_image(photo, (height, width)).permute(1, 2, 0).numpy())


def rollout(attention: Tensor) -> Tensor:
    """[blocks, heads, queries, keys] to [queries, keys], as in Abnar and Zuidema (2020)."""
    flow = identity = torch.eye(attention.shape[-1])
    for block in attention.mean(1):
        flow = (block + identity) / 2 @ flow
    return flow


def _groups(vit: ViT, images: Sequence[Tensor]) -> list[Any]:
    """Nothing for a model that has no fast mode."""
    try:
        vit.speed = "fast"
    except InputError:
        return [None] * len(images)
    batches = (
        [torch.stack(list(images))]
        if len({image.shape for image in images}) == 1
        else [i[None] for i in images]
    )
    groups = [image_groups.tolist() for batch in batches for image_groups in vit(batch[None]).groups[0]]
    vit.speed = "exact"
    return groups


@torch.no_grad()
def explore(
    subject: Frame | Tensor,
    source: str,
    weights: str,
    output: Path,
    plots: Path | None,
    detector: BEVDetector | None = None,
    notice: str = "",
) -> dict[str, Any]:
    """`subject` is a frame, or one RGB uint8 image. `notice` is the `detector`'s."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output} must end in .html.")
    vit = ViT.from_pretrained(weights)
    spec, names, originals = vit.spec, [source], [subject]
    if isinstance(subject, Frame):
        subject = subject.select(views.clockwise(subject.rig))
        names, originals = list(subject.rig.names), list(subject.images)
    photos: list[Any] = originals
    grids = _grids(photos, vit)
    images = [
        vit.normalize(fit_image(p, (h * spec.patch, w * spec.patch))) for p, (h, w) in zip(photos, grids)
    ]
    cameras = []
    for name, photo, image, grid, groups in zip(names, photos, images, grids, _groups(vit, images)):
        attention = torch.cat(vit.attention(image[None], range(spec.depth)))
        tries = (_stored(attention, spec.prefix_length, levels) for levels in _LEVELS)
        tokens = vit(image[None]).patches[0]
        cameras.append(
            {
                "name": name,
                "grid": grid,
                "picture": _picture(photo, len(photos)),
                "tokens": packed((127 * F.normalize(tokens, p=math.inf, dim=1)).round().to(torch.int8)),
                "attention": next(
                    encoded for encoded in tries if len(encoded["steps"]) < _ATTENTION_BYTES / len(photos)
                ),
                "rollout": _stored(rollout(attention), spec.prefix_length, 255),
                "groups": groups,
            }
        )
    bev = describe_ground(subject, grids, spec.patch, detector) if isinstance(subject, Frame) else None

    pictures = {}
    for name, figure in plot_vit(vit, images[min(1, len(images) - 1)][None]).items():
        figure.savefig(file := io.BytesIO(), format="png", dpi=150)
        pictures[name] = data_url(file.getvalue(), "png")
        if plots is not None:
            with atomic_path(plots / f"{name}.png") as scratch:
                scratch.write_bytes(file.getvalue())
    model = {key: getattr(spec, key) for key in ("patch", "width", "depth", "heads")}
    model |= {
        "name": weights,
        "cls": spec.cls_token,
        "prefix": spec.prefix_length,
        "windows": bool(spec.window),
    }
    page = {"source": source, "model": model, "notice": notice}
    with atomic_path(output) as scratch:
        scratch.write_text(render_page(page | {"views": cameras, "bev": bev, "plots": pictures}), "utf-8")
    return {"output": str(output), "bytes": output.stat().st_size, "grids": dict(zip(names, grids))}
