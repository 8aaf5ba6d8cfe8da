"""Frames that hold a ViT's tokens in place of their images."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ...errors import InputError
from ...geometry.frame import Frame, ImageEdit, regions_by_camera
from ...internals import weights_stamp
from ...vit.spec import ViTSpec
from ...vit.speed.modes import parse_speed
from ...vit.weights.native import SPEC_KEY
from ...vit.weights.sources import without_wrappers
from ..backbones.features import ImageBackbone, ViTFeatures
from ..backbones.frozen import FrozenBackbone

_SAME_PATCHES = ("drop_path", "pool")  # fields of the spec that do not change them
_fingerprints: WeakKeyDictionary[nn.Module, tuple[list, str]] = WeakKeyDictionary()


def weights_hash(vit: nn.Module) -> str:
    """A hash of a ViT's weights, wherever they were loaded from. Token folders store it."""
    stamp = weights_stamp(vit)
    if vit not in _fingerprints or _fingerprints[vit][0] != stamp:
        digest, state = hashlib.sha256(), {without_wrappers(k): v for k, v in vit.state_dict().items()}
        for name in sorted(state.keys() - {SPEC_KEY}):
            digest.update(state[name].float().cpu().contiguous().numpy().data)
        _fingerprints[vit] = stamp, digest.hexdigest()
    return _fingerprints[vit][1]


class TokenOrigin(NamedTuple):
    """Where stored tokens are, and what made them."""

    folder: str
    weights: str  # the name that they were loaded by
    fingerprint: str
    blocks: tuple[int, ...]  # counted from the first
    spec: ViTSpec
    speed: str | float


@dataclass(frozen=True, kw_only=True)
class StoredFrame(Frame):
    """A `Frame` whose `images` are empty. Its rig is that of the images as the ViT saw them.

    Args:
        patches: For each camera, float16 [blocks, rows, columns, width].
        cls: For each camera, float16 [width]; empty if the ViT has no CLS token.
        origin: The weights and the blocks.
    """

    patches: tuple[Tensor, ...]
    cls: tuple[Tensor, ...]
    origin: TokenOrigin

    def __post_init__(self) -> None:
        object.__setattr__(self, "ignored_regions", regions_by_camera(self.ignored_regions, self.rig))

    def edited(self, edits: Sequence[ImageEdit]) -> "StoredFrame":
        for edit, size, name in zip(edits, self.rig.sizes, self.rig.names, strict=True):
            if edit != ImageEdit(size, size):
                raise InputError(
                    f"{self.origin.folder} holds tokens of {name} at {size[0]}x{size[1]}, which cannot be "
                    "resized, cut or flipped. Write them with `tokens --all --config CONFIG`, which for "
                    "real_vit-s is bev/fine-tune_objects_vit-s.py. To train on them, also take zoom and "
                    "image_flip out of the augmentation."
                )
        return self

    def select(self, cameras: Sequence[int | str]) -> "StoredFrame":
        rig = self.rig.select(cameras)
        kept = [self.rig.names.index(name) for name in rig.names]
        return replace(
            self,
            rig=rig,
            patches=tuple(self.patches[index] for index in kept),
            cls=tuple(self.cls[index] for index in kept if self.cls),
            ignored_regions=tuple(self.ignored_regions[index] for index in kept),
        )

    def maps_for(self, backbone: ImageBackbone) -> list[Tensor]:
        """What `backbone` gives for each camera's image, [rows, columns, width], if it made these tokens."""
        inner, origin = backbone.inner if isinstance(backbone, FrozenBackbone) else backbone, self.origin
        if not isinstance(inner, ViTFeatures) or weights_hash(inner.vit) != origin.fingerprint:
            raise InputError(
                f"{origin.folder} holds tokens of {origin.weights}, and this backbone has other weights. "
                "Load those weights, in float32, or write the tokens again with these."
            )
        ours, theirs = vars(inner.vit.spec), vars(origin.spec)
        if changed := [
            f"{key}={theirs[key]}" for key in ours if ours[key] != theirs[key] and key not in _SAME_PATCHES
        ]:
            raise InputError(
                f"{origin.folder} holds tokens of a ViT with {', '.join(changed)}. Build this one alike."
            )
        merges = not (inner.vit.shortcuts.keeps_grid and parse_speed(origin.speed, origin.spec).keeps_grid)
        if merges and inner.vit.speed != origin.speed:
            raise InputError(
                f"{origin.folder} holds tokens made at speed={origin.speed!r}. Give the ViT that speed."
            )
        wanted = [block % inner.vit.spec.depth for block in inner.blocks]
        if not set(wanted) <= set(origin.blocks):
            raise InputError(
                f"{origin.folder} holds the blocks {origin.blocks}, and this backbone reads {tuple(wanted)}. "
                f"Write the tokens again with --blocks {' '.join(map(str, wanted))}."
            )
        if (
            inner.vit.training
            and torch.is_grad_enabled()
            and any(p.requires_grad for p in inner.parameters())
        ):
            raise InputError(
                f"The ViT cannot learn from the stored tokens of {origin.folder}. Give images, or "
                "freeze it with freeze_backbone=True or requires_grad_(False)."
            )
        return [
            torch.cat([camera[origin.blocks.index(block)] for block in wanted], -1) for camera in self.patches
        ]
