"""Images from any set of cameras to tokens of one width."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..fast.linear import QuickLinear
from ..geometry.frame import Frame, check_sizes
from ..geometry.rig import NUSCENES_CAMERAS, CameraRig
from ..models.vit import ViT
from ..vit.checks import check_images
from ..vit.images import normalize
from .backbones import ImageBackbone, ViTFeatures
from .tokens import CameraTokens, flatten, token_rays

_RAY_FREQUENCIES = (1.0, 4.0, 16.0)


class MultiCameraEncoder(nn.Module):
    """Backbone tokens projected to `dim`, plus an embedding of each camera's name and each token's ray.

    `cameras` lists the names that have an embedding; with `()`, any rig is accepted.
    """

    def __init__(
        self,
        backbone: ViT | ImageBackbone,
        dim: int = 256,
        *,
        cameras: Sequence[str] = NUSCENES_CAMERAS,
        rays: bool = False,
        global_query: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(backbone, ViT | ImageBackbone):
            raise InputError(f"backbone must be a ViT or an ImageBackbone, not {type(backbone).__name__}.")
        if not isinstance(cameras, list | tuple):
            raise InputError(f"cameras must list names, such as rig.names, not {cameras!r}.")
        self.backbone = ViTFeatures(backbone) if isinstance(backbone, ViT) else backbone
        self.cameras = tuple(cameras)
        self.project = nn.Sequential(QuickLinear(self.backbone.width, dim), nn.LayerNorm(dim))
        self.camera_embedding = nn.Parameter(0.02 * torch.randn(len(cameras), dim)) if cameras else None
        ray_width = 6 + 6 * len(_RAY_FREQUENCIES)
        self.ray_embedding = (
            nn.Sequential(QuickLinear(ray_width, dim), nn.GELU(), QuickLinear(dim, dim)) if rays else None
        )
        self.query = nn.Parameter(0.02 * torch.randn(1, dim)) if global_query else None
        heads = dim // 32 if dim % 32 == 0 else 1
        self.pool = nn.MultiheadAttention(dim, heads) if global_query else None

    def encode_frames(self, frames: Sequence[Frame]) -> CameraTokens:
        """Normalise frames for the backbone and encode them."""
        like, mean, std = next(self.project.parameters()), self.backbone.mean, self.backbone.std
        images = [
            [normalize(i.to(like.device), mean, std).to(like) for i in frame.images] for frame in frames
        ]
        return self(images, [frame.rig for frame in frames])

    def forward(
        self,
        images: Tensor | Sequence[Sequence[Tensor]],
        rig: CameraRig | Sequence[CameraRig] | None = None,
        mask: Any = None,
    ) -> CameraTokens:
        """Encode normalised images: [batch, cameras, 3, H, W], or a list of [3, H, W] for each sample.

        `rig` is one for the batch or one a sample. Without it, the cameras are taken to be `cameras`, in
        order. `mask` is [batch, cameras], False for a camera to leave out.
        """
        if isinstance(images, Tensor):
            check_images(images, ranks=(5,))
        samples = [list(sample) for sample in images]
        rigs = [rig] * len(samples) if isinstance(rig, CameraRig) else rig
        self._check(samples, rigs, mask)
        kept = [[c for c in range(len(s)) if mask is None or mask[i][c]] for i, s in enumerate(samples)]
        features = self._features({(i, c): samples[i][c] for i, cameras in enumerate(kept) for c in cameras})
        maps = [
            [self._embed(features[i, c], rigs[i] if rigs else None, c) for c in cameras]
            for i, cameras in enumerate(kept)
        ]
        query = None
        if self.pool is not None:
            pooled = [self.pool(self.query, flat, flat, need_weights=False)[0] for flat in map(flatten, maps)]
            query = torch.cat(pooled)
        selected = [own.select(cameras) for own, cameras in zip(rigs, kept)] if rigs else None
        return CameraTokens(maps, selected, self.backbone.stride, query)

    def _features(self, images: dict[tuple[int, int], Tensor]) -> dict[tuple[int, int], Tensor]:
        """All images of one size go through the backbone as one batch, or as one for each sample."""
        groups = defaultdict(list)
        for key, image in images.items():
            groups[image.shape, key[0] if self.backbone.shares_work else 0].append(key)
        features: dict[tuple[int, int], Tensor] = {}
        for keys in groups.values():
            features.update(
                zip(keys, self.project(self.backbone(torch.stack([images[key] for key in keys]))))
            )
        return features

    def _embed(self, view: Tensor, rig: CameraRig | None, camera: int) -> Tensor:
        if self.camera_embedding is not None:
            view = view + self.camera_embedding[self.cameras.index(rig.names[camera]) if rig else camera]
        if self.ray_embedding is not None and rig is not None:
            origin, rays = token_rays(rig, camera, view, self.backbone.stride)
            waves = (rays[..., None] * rays.new_tensor(_RAY_FREQUENCIES)).flatten(-2)
            code = torch.cat([rays, origin.expand_as(rays), waves.sin(), waves.cos()], -1)
            view = view + self.ray_embedding(code.to(view.dtype))
        return view

    def _check(self, samples: list[list[Tensor]], rigs: Sequence[CameraRig] | None, mask: Any) -> None:
        if rigs is None and self.ray_embedding is not None:
            raise InputError("Ray embeddings need calibration. Pass the rig.")
        if rigs is not None and len(rigs) != len(samples):
            raise InputError(f"There are {len(rigs)} rigs for {len(samples)} samples.")
        if mask is not None and [len(row) for row in mask] != [len(sample) for sample in samples]:
            raise InputError("mask must be [batch, cameras], with one flag for each image.")
        for index, sample in enumerate(samples):
            if not sample or (mask is not None and not any(mask[index])):
                raise InputError(f"Sample {index} has no camera left. Keep at least one in mask.")
            if rigs is not None:
                check_sizes(sample, rigs[index])
            known = set(rigs[index].names) <= set(self.cameras) if rigs else len(sample) == len(self.cameras)
            if self.cameras and not known:
                raise InputError(
                    f"The encoder has embeddings for the cameras {self.cameras}, but sample {index} has "
                    f"{rigs[index].names if rigs else len(sample)}. Build it with cameras=rig.names or ()."
                )
