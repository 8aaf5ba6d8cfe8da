"""From a frame to the patch tokens that a vision-language model's projector reads."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import InputError
from ...geometry.frame import Frame, ImageEdit, pixel_map
from ...geometry.rig import Size, stack_rigs
from ...vit.images import fit_image, normalize
from ...vit.model import ViT
from ...vit.speed import cpu
from ...vit.speed.modes import Speed
from ..backbones.features import ViTFeatures
from ..cameras.stored import StoredFrame
from ..cameras.tokens import CameraTokens, into_slots

SPEEDS = ("exact", "near", "fast", "rough")


class Tower(nn.Module):
    """A ViT, and the size at which it sees each camera.

    Args:
        vit: The model's tower.
        processor: transformers' image processor for it.
        square: How many patches a side the projector joins into one token.
        speed: As for `CameraVLM.from_pretrained`.
        image_size: Likewise.
    """

    def __init__(
        self, vit: ViT, processor: Any, square: int, speed: str | float, image_size: Size | None
    ) -> None:
        super().__init__()
        is_pair = isinstance(image_size, Sequence) and [type(side) for side in image_size] == [int, int]
        if image_size is not None and not (is_pair and min(image_size) > 0):
            raise InputError(f"image_size must be a height and a width in pixels, not {image_size!r}.")
        if isinstance(speed, str) and speed not in SPEEDS:
            raise InputError(f"speed must be one of {SPEEDS} or a number, not {speed!r}.")
        self.vit, self.processor, self.square, self.image_size = vit, processor, square, image_size
        if speed == "rough" and image_size is not None:
            raise InputError(
                "speed='rough' has an image size of its own. Leave out image_size, or use 'fast'."
            )
        self.halves, self.rounds = speed == "rough", speed in ("fast", "rough") and image_size is None
        if self.rounds:
            _use_low_precision(vit)
        else:
            vit.speed = speed

    def forward(self, frame: Frame, blocks: Sequence[int] = ()) -> CameraTokens:
        if not isinstance(frame, Frame):
            raise InputError(f"Give a Frame, as load_frame returns it, not a {type(frame).__name__}.")
        features, weight = ViTFeatures(self.vit, (*blocks, -1)), self.vit.norm.weight
        if isinstance(frame, StoredFrame):
            rig, maps = frame.rig, [x.to(weight) for x in frame.maps_for(features)]
        else:
            frame = self._resized(frame)
            rig, by_camera = frame.rig, dict[int, Tensor]()
            with torch.set_grad_enabled(torch.is_grad_enabled() and self._learns):
                for size in set(rig.sizes):
                    alike = [camera for camera, own in enumerate(rig.sizes) if own == size]
                    images = self.vit.normalize([frame.images[camera] for camera in alike])
                    by_camera |= dict(zip(alike, features(images)))
            maps = [by_camera[camera] for camera in range(len(rig))]
        grids = (tuple((len(x), x.shape[1]) for x in maps),)
        slots = into_slots([x[None] for x in maps], grids)
        return CameraTokens(slots, grids, self.vit.spec.patch, stack_rigs([rig], weight.device))

    def for_projector(self, patches: Tensor) -> Tensor:
        """A map [rows, columns, width], with rows and columns repeated or dropped to fill whole squares.

        A half tile fills a whole one, since the language model answers best from as many tokens as it knows.
        """
        grid = [max(round(side / self.square), 1) * self.square for side in patches.shape[:2]]
        grid = list(self.vit.spec.grid) if self.halves else grid
        return F.interpolate(patches.permute(2, 0, 1)[None], grid, mode="nearest-exact")[0].permute(1, 2, 0)

    @property
    def _learns(self) -> bool:
        return any(parameter.requires_grad for parameter in self.vit.parameters())

    def _resized(self, frame: Frame) -> Frame:
        if self.image_size is None:
            return self._as_tiles(frame)
        height, width = self.image_size
        factors = [min(height / h, width / w) for h, w in frame.rig.sizes]
        sizes = [
            (max(round(h * by), 1), max(round(w * by), 1)) for (h, w), by in zip(frame.rig.sizes, factors)
        ]
        return frame.edited([ImageEdit(size, size) for size in sizes])

    def _as_tiles(self, frame: Frame) -> Frame:
        images = [_as_bytes(image) for image in frame.images]
        tiles = self._quick_tiles(images) if self.rounds else self._exact_tiles(images)
        size = (tiles.shape[2], tiles.shape[3])
        maps = torch.stack([pixel_map(old, ImageEdit(size, size)) for old in frame.rig.sizes])
        return Frame(tuple(tiles), frame.rig.warped(maps, [size] * len(tiles)))

    def _exact_tiles(self, images: list[Tensor]) -> Tensor:
        """Each image stretched to one square tile by the model's own processor, whose filter we lack."""
        plain = {"do_image_splitting": False, "do_rescale": False, "do_normalize": False, "do_pad": False}
        tiles = self.processor([images], input_data_format="channels_first", return_tensors="pt", **plain)
        return tiles["pixel_values"][0].to(torch.uint8)

    def _quick_tiles(self, images: list[Tensor]) -> Tensor:
        """One plain resize. A half tile takes every column of the positions, and every second row."""
        height, width = (side * self.vit.spec.patch for side in self.vit.spec.grid)
        size = (height // 2 if self.halves else height, width)
        return torch.stack([fit_image(image.cpu(), size, mode="bicubic") for image in images])


def _use_low_precision(vit: ViT) -> None:
    """The ViT's quickest arithmetic, on every token. Merging tokens would cost the answers."""
    vit.speed = "near" if torch.cuda.is_available() else Speed(int8=True)
    if vit.speed != "near" and vit.engine == "torch" and cpu.BFLOAT16:
        for block in vit.blocks:  # between these two layers lies the attention, which int8 leaves in float32
            block.get_submodule("qkv").register_forward_hook(_output_in_bfloat16)
            block.get_submodule("proj").register_forward_pre_hook(_input_like_weight)


def _output_in_bfloat16(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output.bfloat16()


def _input_like_weight(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].to(next(layer.parameters()).dtype)


def _as_bytes(image: Tensor) -> Tensor:
    """Like the ViT, this takes floats in 0..1 too."""
    return (
        image if image.dtype == torch.uint8 else (255 * normalize(image, (0, 0, 0), (1, 1, 1))).round().byte()
    )
