"""One box for each object, from the boxes that several cells and cameras give."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..box_code import Detections, duplicates
from .rays import width_across

_DISTANCE_SLACK = 1.0, 0.2  # how far two estimates of one object's distance may differ: metres, and a share
_WIDTH_SLACK = 0.5  # and of its place across the image, as a share of its width


def merge(found: Detections, origins: Tensor) -> Detections:
    """Boxes are best first, and `origins` [batch, K, 3] are the cameras that saw them.

    A box that lies on a better one of its class, give or take its distance, joins it and scores 0.
    """
    boxes, labels, scores = found
    to_box = boxes[..., :2] - origins[..., :2]
    away = F.normalize(to_box, dim=-1)
    aside = torch.stack([away[..., 1], -away[..., 0]], -1)
    steps = boxes[:, None, :, :2] - boxes[:, :, None, :2]  # [batch, better, worse, 2]
    # Across, a worse box is compared where its line of sight passes the better one.
    across, along = ((steps * axis[:, None]).sum(-1).abs() for axis in (aside, away))
    slack = (_DISTANCE_SLACK[0] + _DISTANCE_SLACK[1] * to_box.norm(dim=-1)).maximum(
        width_across(boxes, away) / 2
    )
    covers = (across < _WIDTH_SLACK * width_across(boxes, aside)[..., None]) & (along < slack[..., None])
    joins, kept = duplicates(covers, labels)
    weights = (joins & ~kept[:, None]) * scores[:, None] ** 2
    shift = (weights[..., None] * steps).sum(2) / (weights.sum(2) + scores**2).clamp(min=1e-12)[..., None]
    return Detections(boxes + F.pad(shift, (0, boxes.shape[-1] - 2)), labels, scores * kept)
