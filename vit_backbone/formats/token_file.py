"""A frame's tokens as a safetensors file. docs/reference/formats.md describes it."""

import json

import torch
from safetensors.torch import save_file

from ..files import PathLike, atomic_path
from ..geometry.frame import Frame, ImageEdit
from ..vit.model import ViT

VERSION = "1"


def scaled(frame: Frame, size: tuple[int, int], keep_aspect: bool, pad: bool = False) -> Frame:
    """Every image stretched to `size`, or scaled to fit inside it. `pad` then gives them all one size."""
    if not keep_aspect:
        return frame.resized(size)
    factors = [min(size[0] / height, size[1] / width) for height, width in frame.rig.sizes]
    sizes = [(max(round(h * by), 1), max(round(w * by), 1)) for (h, w), by in zip(frame.rig.sizes, factors)]
    largest = max(height for height, _ in sizes), max(width for _, width in sizes)
    return frame.edited([ImageEdit(new_size, largest if pad else new_size) for new_size in sizes])


@torch.inference_mode()
def save_tokens(
    frame: Frame,
    weights: str,
    size: tuple[int, int],
    path: PathLike,
    device: str,
    speed: str | float,
    keep_aspect: bool = True,
    engine: str = "torch",
) -> dict[str, list[int]]:
    """Returns the shape of each tensor written."""
    vit, frame = (
        ViT.from_pretrained(weights, speed=speed, engine=engine).to(device),
        scaled(frame, size, keep_aspect, pad=True),
    )
    out, rig = vit(vit.normalize(frame.images)[None]), frame.rig
    tensors = {
        "patches": out.patches[0],
        "intrinsics": rig.intrinsics,
        "ego_from_camera": rig.ego_from_camera,
    }
    if out.cls is not None:
        tensors["cls"] = out.cls[0]
    about = {
        "cameras": rig.names,
        "lenses": [[lens.model, lens.coefficients] for lens in rig.lenses],
        "image_size": rig.sizes[0],
        "grid": out.grid,
        "patch": vit.spec.patch,
        "speed": speed,
    }
    metadata = {"format": "vit_backbone.tokens", "version": VERSION, "weights": weights, "frame": frame.token}
    with atomic_path(path) as scratch:
        stored = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        save_file(stored, scratch, metadata | {key: json.dumps(value) for key, value in about.items()})
    return {name: list(tensor.shape) for name, tensor in tensors.items()}
