"""Images from any set of cameras to tokens of one width."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import InputError
from ...geometry.frame import Frame
from ...geometry.rig import CameraRig
from ...tensors import is_capturing, upload
from ...vit.model import ViT
from ...vit.speed.linear import QuickLinear
from ..backbones.features import ImageBackbone, ViTFeatures
from .inputs import CameraBatch, Images, camera_batch
from .stored import StoredFrame
from .tokens import CameraTokens, into_slots

SlotsToMaps = Callable[[Sequence[int]], Tensor]  # the backbone's maps for images of one size
CALIBRATION_KEYS = ("rig", "mask", "intrinsics", "ego_from_camera", "image_sizes")
_RAY_FREQUENCIES = (1.0, 4.0, 16.0)


class MultiCameraEncoder(nn.Module):
    """Backbone tokens projected to `dim`, plus an embedding of each camera's name and each token's ray.

    Args:
        backbone: A `ViT`, or an `ImageBackbone`.
        dim: The width of the tokens that come out.
        cameras: The names that have an embedding. With none, any rig is accepted.
        rays: Add an embedding of each token's ray in the ego frame. It needs calibration.
        global_query: Also pool all of a sample's tokens into one, `query`.
    """

    def __init__(
        self,
        backbone: ViT | ImageBackbone,
        dim: int = 256,
        *,
        cameras: Sequence[str] = (),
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
        self._has_checked = False
        heads = dim // 32 if dim % 32 == 0 else 1
        self.pool = nn.MultiheadAttention(dim, heads, batch_first=True) if global_query else None

    def forward(
        self,
        images: Images,
        rig: CameraRig | Sequence[CameraRig] | None = None,
        mask: Any = None,
        *,
        intrinsics: Tensor | None = None,
        ego_from_camera: Tensor | None = None,
        image_sizes: Tensor | None = None,
    ) -> CameraTokens:
        """Encode normalised images. Calibration is optional, as rigs or as tensors.

        Args:
            images: [batch, cameras, 3, H, W], or a list of [3, H, W] for each sample.
            rig: One for the batch, or one a sample. Without it, the images are those of `cameras`, in order.
            mask: Bool [batch, cameras], False for a camera to leave out.
            intrinsics: [batch, cameras, 3, 3] of pinhole cameras. Gradients reach it.
            ego_from_camera: [batch, cameras, 4, 4]. Gradients reach it.
            image_sizes: Integers [batch, cameras, 2]: each image's own height and width, where `images`
                is padded below and to the right.

        Returns:
            `CameraTokens`: `features` is [batch, cameras, rows, columns, dim], and `tokens` [batch, L, dim].
        """
        calibration = {
            "intrinsics": intrinsics,
            "ego_from_camera": ego_from_camera,
            "image_sizes": image_sizes,
        }
        return self.with_rays(self.without_rays(images, rig=rig, mask=mask, **calibration))

    def encode_frames(self, frames: Sequence[Frame]) -> CameraTokens:
        """Normalise frames for the backbone and encode them. Frames from `open_tokens` skip the backbone."""
        if isinstance(frames, Frame):
            raise InputError("Give a list of frames, as in encode_frames([frame]).")
        return self(frames)

    def without_rays(self, inputs: Any, **calibration: Any) -> CameraTokens:
        """The first half of a call, for images or frames: these tokens do not depend on the calibration."""
        like = next(self.project.parameters())
        if len(inputs) and not isinstance(inputs, Tensor) and isinstance(inputs[0], Frame):
            batch, backbone = self._frame_batch(inputs, like)
        else:
            batch = camera_batch(inputs, like.device, **calibration)

            def backbone(slots: Sequence[int]) -> Tensor:
                return self.backbone(upload(self._normalised(batch.stacked(slots)), like.device))

        if batch.cameras is None and self.ray_embedding is not None:
            raise InputError(
                "Ray embeddings need calibration. Pass the rig, or intrinsics and ego_from_camera."
            )
        names, tokens = self._name_indices(batch), self._project(batch, backbone)
        if self.camera_embedding is None:
            return tokens
        x = tokens.features + self.camera_embedding[upload(names, like.device)][:, :, None, None]
        return replace(tokens, features=tokens.without_padding(x))

    def with_rays(self, tokens: CameraTokens) -> CameraTokens:
        """The second half: any ray embedding, and any global query."""
        x = tokens.features
        if self.ray_embedding is not None:
            x = tokens.without_padding(x + self.ray_embedding(_ray_code(tokens).to(x.dtype)))
        if self.pool is None or self.query is None:
            return replace(tokens, features=x)
        keys, padding = x.flatten(1, 3), ~tokens.real.flatten(1) if tokens.is_padded else None
        query = self.pool(self.query.expand(len(x), -1, -1), keys, keys, padding, need_weights=False)[0]
        return replace(tokens, features=x, query=query[:, 0])

    def _normalised(self, images: Tensor) -> Tensor:
        """Only the first images are checked, since that makes a GPU wait."""
        if not self._has_checked and not is_capturing():
            if (largest := float(images.detach().abs().max())) > 4 / min(self.backbone.std):
                raise InputError(
                    f"The images have values up to {largest:.0f}, so they are not normalised. Give frames, "
                    f"or (RGB / 255 - {self.backbone.mean}) / {self.backbone.std}."
                )
            self._has_checked = True
        return images

    def _frame_batch(self, frames: Sequence[Frame], like: Tensor) -> tuple[CameraBatch, SlotsToMaps]:
        rigs = [frame.rig for frame in frames]
        stored = [frame.maps_for(self.backbone) for frame in frames if isinstance(frame, StoredFrame)]
        if not stored:
            batch = camera_batch([frame.images for frame in frames], like.device, rigs)
            return batch, lambda slots: self.backbone.from_pixels(batch.stacked(slots), like)
        if len(stored) < len(frames):
            raise InputError("A batch must hold only stored frames, or only frames with images.")
        shapes = [[torch.empty(3, *size, device="meta") for size in rig.sizes] for rig in rigs]
        count = max(map(len, rigs))

        def read(slots: Sequence[int]) -> Tensor:
            maps = torch.stack([stored[slot // count][slot % count] for slot in slots])
            return upload(maps, like.device).to(like.dtype)

        return camera_batch(shapes, like.device, rigs), read

    def _project(self, batch: CameraBatch, backbone: SlotsToMaps) -> CameraTokens:
        """All images of one size go through the backbone as one batch, or as one for each sample."""
        groups, count = defaultdict(list), len(batch.sizes[0])
        for sample, sizes in enumerate(batch.sizes):
            for camera, size in enumerate(sizes):
                if size[0]:
                    groups[size, sample if self.backbone.shares_work else 0].append(sample * count + camera)
        maps = [self.project(backbone(slots)) for slots in groups.values()]
        grid_of = {size: (x.shape[1], x.shape[2]) for (size, _), x in zip(groups, maps)}
        grids = tuple(tuple(grid_of.get(size, (0, 0)) for size in sizes) for sizes in batch.sizes)
        features = into_slots(maps, grids, [slot for slots in groups.values() for slot in slots])
        return CameraTokens(features, grids, self.backbone.stride, batch.cameras)

    def _name_indices(self, batch: CameraBatch) -> list[list[int]]:
        """For each sample and camera, its row of `camera_embedding`."""
        indices = []
        for sample, images in enumerate(batch.images if self.cameras else ()):
            names = batch.rigs[sample].names if batch.rigs else self.cameras
            if len(names) != len(images) or not set(names) <= set(self.cameras):
                raise InputError(
                    f"The encoder has embeddings for the cameras {self.cameras}, but sample {sample} has "
                    f"{names if batch.rigs else len(images)}. Build it with cameras=rig.names or ()."
                )
            indices.append([*map(self.cameras.index, names), *[0] * (len(batch.sizes[0]) - len(names))])
        return indices


def _ray_code(tokens: CameraTokens) -> Tensor:
    """Each token's ray, its camera's centre, and waves of the ray's direction."""
    rays, origins = tokens.rays(), tokens.calibration.origins[:, :, None, None]
    waves = (rays[..., None] * upload(_RAY_FREQUENCIES, rays.device)).flatten(-2)
    return torch.cat([rays, origins.expand_as(rays), waves.sin(), waves.cos()], -1)
