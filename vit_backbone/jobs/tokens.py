"""A frame's tokens as a safetensors file. docs/formats.md describes it."""

import json

import torch
from safetensors.torch import save_file

from ..files import PathLike, atomic_path
from ..geometry.frame import Frame
from ..models.vit import ViT

VERSION = "1"


@torch.inference_mode()
def save_tokens(
    frame: Frame, weights: str, size: tuple[int, int], path: PathLike, device: str, speed: str | float
) -> dict[str, list[int]]:
    """Returns the shape of each tensor written."""
    vit, frame = ViT.from_pretrained(weights, speed=speed).to(device), frame.resized(size)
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
        "image_size": size,
        "grid": out.grid,
        "patch": vit.spec.patch,
        "speed": speed,
    }
    metadata = {"format": "vit_backbone.tokens", "version": VERSION, "weights": weights, "frame": frame.token}
    with atomic_path(path) as scratch:
        stored = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        save_file(stored, scratch, metadata | {key: json.dumps(value) for key, value in about.items()})
    return {name: list(tensor.shape) for name, tensor in tensors.items()}
