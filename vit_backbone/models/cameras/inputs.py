"""The forms in which the encoder takes cameras, checked and brought to one form."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...errors import InputError
from ...geometry.cameras import Cameras, inverse_3x3, inverse_pose
from ...geometry.frame import check_sizes
from ...geometry.rig import CameraRig, stack_rigs
from ...tensors import is_capturing, upload
from ...vit.checks import check_images

Images = Tensor | Sequence[Sequence[Tensor]]
_LOOSE = 0.1  # how far a matrix may be from its form. One that is being optimised drifts a little.


class CameraBatch(NamedTuple):
    images: Images
    sizes: list[list[tuple[int, int]]]  # of each sample's images, all padded to one count; (0, 0) if masked
    cameras: Cameras | None
    rigs: Sequence[CameraRig] | None

    def stacked(self, slots: Sequence[int]) -> Tensor:
        """[count, 3, H, W]: the images in these slots, counted through all samples. They have one size."""
        places = [divmod(slot, len(self.sizes[0])) for slot in slots]
        height, width = self.sizes[places[0][0]][places[0][1]]
        if not isinstance(self.images, Tensor):
            return torch.stack([self.images[sample][camera][:, :height, :width] for sample, camera in places])
        images = self.images.flatten(0, 1)[..., :height, :width]
        return images if len(slots) == len(images) else images.index_select(0, upload(slots, images.device))


def camera_batch(
    images: Images,
    device: torch.device,
    rig: CameraRig | Sequence[CameraRig] | None = None,
    mask: Any = None,
    intrinsics: Tensor | None = None,
    ego_from_camera: Tensor | None = None,
    image_sizes: Tensor | None = None,
) -> CameraBatch:
    """`MultiCameraEncoder.forward` describes the arguments."""
    if isinstance(images, Tensor):
        check_images(images, ranks=(5,))
    if len(images) == 0:
        raise InputError("images is empty. Give at least one sample.")
    counts = [len(sample) for sample in images]
    kept = _mask(mask, counts)
    sizes = _sizes(images, image_sizes, kept)
    rigs = [rig] * len(counts) if isinstance(rig, CameraRig) else rig
    cameras = None
    if intrinsics is not None or ego_from_camera is not None:
        if rigs is not None:
            raise InputError("Give the calibration once: as rig, or as intrinsics and ego_from_camera.")
        cameras = _cameras(intrinsics, ego_from_camera, sizes, device)
    elif rigs is not None:
        _check_rigs(rigs, images, image_sizes)
        cameras = stack_rigs(rigs, device, mask=torch.tensor(kept))
    return CameraBatch(images, sizes, cameras, rigs)


def _mask(mask: Any, counts: list[int]) -> list[list[bool]]:
    rows = (
        [[True] * count for count in counts]
        if mask is None
        else mask.tolist()
        if hasattr(mask, "tolist")
        else mask
    )
    if (
        getattr(mask, "ndim", 2) != 2
        or [len(row) if hasattr(row, "__len__") else None for row in rows] != counts
    ):
        raise InputError("mask must be [batch, cameras], with one flag for each image.")
    for index, row in enumerate(rows):
        if not any(row):
            raise InputError(f"Sample {index} has no camera left. Keep at least one in mask.")
    return [[*map(bool, row), *[False] * (max(counts) - len(row))] for row in rows]


def _sizes(images: Images, image_sizes: Tensor | None, kept: list[list[bool]]) -> list[list[tuple[int, int]]]:
    shape = [len(kept), len(kept[0]), 2]
    if image_sizes is not None and (
        not isinstance(image_sizes, Tensor)
        or list(image_sizes.shape) != shape
        or image_sizes.is_floating_point()
    ):
        raise InputError(f"image_sizes must be an integer tensor {shape} of heights and widths.")
    given = None if image_sizes is None else image_sizes.tolist()

    def size_of(sample: int, camera: int) -> tuple[int, int]:
        image = images if isinstance(images, Tensor) else images[sample][camera]
        if not isinstance(image, Tensor) or (image is not images and (image.ndim != 3 or len(image) != 3)):
            raise InputError(f"Image {camera} of sample {sample} must be a tensor [3, H, W].")
        height, width = image.shape[-2:] if given is None else given[sample][camera]
        if not (0 < height <= image.shape[-2] and 0 < width <= image.shape[-1]):
            raise InputError(
                f"Image {camera} of sample {sample} is {list(image.shape[-2:])}, so it cannot have the "
                f"height and width {[height, width]}. Mend image_sizes, or mask the camera."
            )
        return height, width

    return [[size_of(i, j) if flag else (0, 0) for j, flag in enumerate(row)] for i, row in enumerate(kept)]


def _check_rigs(rigs: Sequence[CameraRig], images: Images, image_sizes: Tensor | None) -> None:
    if isinstance(rigs, Tensor) or not all(isinstance(rig, CameraRig) for rig in rigs):
        raise InputError(
            "rig must be a CameraRig or a list of them. Give tensors as intrinsics= and ego_from_camera=."
        )
    if len(rigs) != len(images):
        raise InputError(f"There are {len(rigs)} rigs for {len(images)} samples.")
    if image_sizes is not None:
        raise InputError(
            "A rig has its images' sizes. Drop image_sizes, and give a list of images for each sample."
        )
    for sample, rig in zip(images, rigs):
        check_sizes(list(sample), rig)


def _cameras(
    intrinsics: Tensor | None, poses: Tensor | None, sizes: list[list[tuple[int, int]]], device: torch.device
) -> Cameras:
    own_sizes, matrices = torch.tensor(sizes), []
    for name, matrix, side in (("intrinsics", intrinsics, 3), ("ego_from_camera", poses, 4)):
        shape = [*own_sizes.shape[:2], side, side]
        if not isinstance(matrix, Tensor) or list(matrix.shape) != shape:
            found = list(matrix.shape) if isinstance(matrix, Tensor) else type(matrix).__name__
            raise InputError(f"{name} must be a tensor {shape}, one matrix for each image, not {found}.")
        if matrix.dtype in (torch.float16, torch.bfloat16):
            raise InputError(
                f"{name} is {matrix.dtype}, which is too coarse for geometry. Keep it in float32."
            )
        present = upload(own_sizes[..., :1, None] > 0, matrix.device)
        matrices.append(matrix.float().where(present, torch.eye(side, device=matrix.device)))
    if not is_capturing():
        _check_calibration(matrices[0].detach().cpu(), matrices[1].detach().cpu(), own_sizes)
    k, e = (upload(matrix, device) for matrix in matrices)
    return Cameras(k, e, inverse_3x3(k), inverse_pose(e), upload(own_sizes, device))


def _check_calibration(intrinsics: Tensor, poses: Tensor, sizes: Tensor) -> None:
    def near(values: Tensor, wanted: Tensor) -> Tensor:
        return ((values - wanted).abs() < _LOOSE).flatten(2).all(-1)

    rotations = poses[..., :3, :3].double()
    demands = {
        "intrinsics{} must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], finite and in pixels.": (
            near(intrinsics[..., 2, :], torch.eye(3)[2])
            & (intrinsics[..., :2, :2].det().abs() > 4).logical_or(sizes[..., 0] == 0)
            & intrinsics.isfinite().flatten(2).all(-1)
        ),
        "ego_from_camera{} must be a rotation and a translation, with the last row 0 0 0 1.": (
            near(poses[..., 3, :], torch.eye(4)[3])
            & near(rotations @ rotations.mT, torch.eye(3))
            & poses.isfinite().flatten(2).all(-1)
        ),
    }
    for message, met in demands.items():
        if not met.all():
            raise InputError(
                message.format((~met).nonzero()[0].tolist()) + " Mask a slot that holds no camera."
            )
    if ((intrinsics[..., :2, 2] > sizes.flip(-1)).all(-1) & (sizes[..., 0] > 0)).any():
        warnings.warn(
            "A principal point lies outside its image. If the images were resized, scale the intrinsics too.",
            stacklevel=2,
        )
