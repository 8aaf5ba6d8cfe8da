"""The calibration of a batch of cameras, as tensors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .lens import Lenses, to_plane, to_rays


@dataclass(frozen=True)
class Cameras:
    """Every field starts with [batch, cameras]. Gradients reach the matrices.

    A slot that holds no camera has identity matrices and a size of zero, so that it sees nothing.
    """

    intrinsics: Tensor  # [..., 3, 3]
    ego_from_camera: Tensor  # [..., 4, 4]
    inverse_intrinsics: Tensor
    camera_from_ego: Tensor
    sizes: Tensor  # [..., 2]: each image's height and width
    lenses: Lenses | None = None  # None if all are pinholes
    is_graph_input: bool = False  # of an exported graph, in which no shape may then depend on the calibration

    @property
    def origins(self) -> Tensor:
        """[batch, cameras, 3]: each camera's centre in the ego frame."""
        return self.ego_from_camera[..., :3, 3]

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Ego-frame points [P, 3] to pixels [batch, cameras, P, 2], and whether each is in view."""
        plane, seen = to_plane(_affine(self.camera_from_ego[..., None, :3, :], points), self.lenses)
        pixels = _affine(self.intrinsics[..., None, :2, :], plane)
        edges = self.sizes.flip(-1)[..., None, :] - 0.5
        return pixels, seen & ((pixels >= -0.5) & (pixels < edges)).all(-1)

    def rays(self, pixels: Tensor) -> Tensor:
        """Pixels [P, 2] to each camera's unit rays [batch, cameras, P, 3] in the ego frame."""
        local = to_rays(_affine(self.inverse_intrinsics[..., None, :2, :], pixels), self.lenses)
        return (self.ego_from_camera[..., None, :3, :3] * local[..., None, :]).sum(-1)


def inverse_3x3(matrix: Tensor) -> Tensor:
    """Of matrices [..., 3, 3], by cross products, since ONNX has no inverse."""
    a, b, c = matrix.unbind(-2)
    columns = [torch.linalg.cross(*pair) for pair in ((b, c), (c, a), (a, b))]
    return torch.stack(columns, -1) / (a * columns[0]).sum(-1)[..., None, None]


def inverse_pose(pose: Tensor) -> Tensor:
    """Of affine maps [..., 4, 4]. One that is being optimised is not quite rigid."""
    linear = inverse_3x3(pose[..., :3, :3])
    shift = -(linear * pose[..., None, :3, 3]).sum(-1, keepdim=True)
    return torch.cat([torch.cat([linear, shift], -1), pose[..., 3:, :]], -2)


def _affine(matrix: Tensor, points: Tensor) -> Tensor:
    """Written without a matrix product, which autocast and TF32 would run in low precision."""
    columns = points.unbind(-1)
    rows = [sum((row[..., i] * x for i, x in enumerate(columns)), row[..., -1]) for row in matrix.unbind(-2)]
    return torch.stack(rows, -1)
