"""A detector's test pipeline as tensor operations, for images of one size."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import InputError
from ..inference import ImageDetector

_ONE = 2048  # a weight of 1, in OpenCV's fixed point


def as_input(rgb: np.ndarray) -> np.ndarray:
    """[H, W, 3] as the file takes it."""
    return np.ascontiguousarray(rgb.transpose(2, 0, 1))


def _neighbours(old: int, new: int) -> tuple[Tensor, Tensor, Tensor]:
    """The two old pixels that each new one lies between, and the second one's weight."""
    place = ((torch.arange(new, dtype=torch.float64) + 0.5) * old / new - 0.5).float()
    first = place.floor().long()
    return first.clamp(min=0), (first + 1).clamp(max=old - 1), ((place - first) * _ONE).round().int()


def resize_as_opencv(image: Tensor, height: int, width: int) -> Tensor:
    """Bilinear, of uint8 [3, H, W], and rounded as OpenCV does: one grey level can change what NMS keeps."""
    left, right, weight = _neighbours(image.shape[2], width)
    image = image.int()
    rows = (image.index_select(2, left) * (_ONE - weight) + image.index_select(2, right) * weight) // 16
    top, bottom, weight = _neighbours(image.shape[1], height)
    upper, lower = (
        rows.index_select(1, top) * (_ONE - weight[:, None]),
        rows.index_select(1, bottom) * weight[:, None],
    )
    return (upper // 2**16 + lower // 2**16 + 2) // 4


class Preparation:
    """Resizes, and normalises and pads if the pipeline does. `sample` describes the result to the model."""

    def __init__(self, detector: ImageDetector, rgb: np.ndarray) -> None:
        shapes = dict.fromkeys(("ori_shape", "img_shape"), rgb.shape[:2])
        item = detector.pipeline(
            shapes | {"img": rgb[..., ::-1].copy(), "img_path": "", "img_id": 0, "instances": []}
        )
        self.sample, wanted = item["data_samples"], item["inputs"].float()
        scales = self.sample.get("scale_factor", (1, 1))[::-1]
        self.size = [round(side * scale) for side, scale in zip(rgb.shape, scales)]
        self.canvas, self.background = wanted.shape[1:], wanted[:, -1:, -1:]
        self.normalize = next(
            (step for step in detector.pipeline.transforms if hasattr(step, "to_rgb")), None
        )
        grey_level = 1 / self.normalize.std.min() if self.normalize else 1
        if (self(torch.from_numpy(as_input(rgb))) - wanted).abs().max() > 1.5 * grey_level:
            raise InputError("its test pipeline does more than a bilinear Resize, a Normalize and a Pad.")

    def __call__(self, image: Tensor) -> Tensor:
        """RGB uint8 [3, H, W] to what the pipeline hands to the data preprocessor."""
        pixels = resize_as_opencv(image, *self.size).float()
        if not (self.normalize and self.normalize.to_rgb):
            pixels = pixels.flip(0)
        if self.normalize:
            mean, std = (torch.tensor(x)[:, None, None] for x in (self.normalize.mean, self.normalize.std))
            pixels = (pixels - mean) / std
        margins = (0, self.canvas[1] - self.size[1], 0, self.canvas[0] - self.size[0])
        return F.pad(pixels - self.background, margins) + self.background if any(margins) else pixels
