"""What a BEV model's heads are trained on, and what they predict."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError
from ...geometry.boxes import Boxes
from ...geometry.cameras import Cameras
from ...geometry.frame import Frame
from ...geometry.visibility import outlines
from ...tensors import upload
from .grid import BEVGrid

VEHICLES = (
    *("car", "van", "suv", "pickup", "truck", "lorry", "bus", "tram", "trailer"),
    *("motorcycle", "motorbike", "bicycle", "cyclist", "vehicle"),
)
THRESHOLD = 0.3  # the lowest score of a box that the commands report by default
_BOXES_AT_ONCE = 128  # where every cell or ray meets every box, this bounds the memory
_PADDING = (0.0, 0, 0, 1, 1, 1, 0, 0, 0)  # a unit cube, so that its terms in a loss are finite
_LATTICE = list(itertools.product((-0.5, 0, 0.5), repeat=3))  # corners alone miss a bus that fills the view
_NOWHERE = -1e4  # pixels
_LOW = 0.5  # metres above the ground, where any road user has a part


def is_vehicle(label: str) -> bool:
    """By its last word, in any case, as in `construction_vehicle` and `Police Car`."""
    return re.split(r"[\s_.-]+", label.strip().casefold())[-1] in VEHICLES


class _Record(dict[str, Any]):
    """A dict whose entries are also attributes, so that a head of one's own can add to them."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(
                f"There is no {name!r} in these {type(self).__name__}: only {', '.join(self)}."
            )
        return self[name]


class Prediction(_Record):
    """One sample's results. Each further output of a head is there under its name, as an array."""

    boxes: Boxes  # in the ego frame, best first
    vehicles: np.ndarray | None  # [y, x] probabilities, with a head for them
    grid: BEVGrid
    classes: tuple[str, ...]  # the model's
    finds_boxes: bool  # whether it has a head for them


class Targets(_Record):
    """A batch's labels, as padded tensors. Any further tensor that the model was given is there too."""

    boxes: Tensor  # [batch, K, 9]: centre, length, width, height, yaw, and velocity or NaN
    labels: Tensor  # [batch, K]: indices into the model's classes
    mask: Tensor  # [batch, K]: True for a box of one of the classes that some camera sees
    is_vehicle: Tensor  # [batch, K]: the same for a vehicle, of whatever class
    cameras: Cameras

    @classmethod
    def checked(cls, given: Mapping[str, Any], classes: Sequence[str], cameras: Cameras) -> "Targets":
        """On the cameras' device. A label of -1 marks padding, whose box may hold anything."""
        device, batch = cameras.sizes.device, len(cameras.sizes)
        empty = {"boxes": torch.zeros(batch, 1, 9), "labels": torch.full((batch, 1), -1)}
        entries = dict(given) if "boxes" in given or "labels" in given else empty | dict(given)
        _check_boxes(entries.get("boxes"), entries.get("labels"), batch, len(classes))
        own = cls({key: upload(x, device) if isinstance(x, Tensor) else x for key, x in entries.items()})
        labels, real = own.labels.long(), (own.labels >= 0) & own.get("mask", True)
        by_class = upload(list(map(is_vehicle, classes)), device)[labels.clamp(min=0)] & real
        vehicles = own.get("is_vehicle", by_class)
        boxes = torch.nn.functional.pad(own.boxes.float(), (0, 9 - own.boxes.shape[2]), value=torch.nan)
        boxes = boxes.where((real | vehicles)[..., None], upload(_PADDING, device))
        seen = _in_view(boxes, cameras)
        own.update(boxes=boxes, labels=labels.clamp(min=0), mask=real & seen, is_vehicle=vehicles & seen)
        own["cameras"] = cameras
        return own

    def ignores(self, places: Tensor) -> Tensor:
        """Bool [batch, P]: the places, x and y [batch, P, 2] or [P, 2], where an object may have no label."""
        if not self._has_ignored_regions():
            return self.mask.new_zeros(len(self.mask), places.shape[-2])
        pixels, seen = self.cameras.project(torch.nn.functional.pad(places, (0, 1), value=_LOW).unsqueeze(-3))
        starts, ends = self.ignored_regions[:, :, None].split(2, -1)
        inside = ((pixels[..., None, :] >= starts) & (pixels[..., None, :] <= ends)).all(-1)
        return (inside.any(-1) & seen).any(1)

    def ignored_tokens(self, shape: Sequence[int], side: float) -> Tensor:
        """Bool [batch, cameras, rows, columns]: the same for squares of `side` pixels in each image."""
        if not self._has_ignored_regions():
            return self.mask.new_zeros(*self.cameras.sizes.shape[:2], *shape)
        left, top, right, bottom = ((self.ignored_regions + 0.5) / side).floor()[..., None].unbind(3)
        y, x = (torch.arange(count, device=left.device) for count in shape)
        return (((y >= top) & (y <= bottom))[..., None] & ((x >= left) & (x <= right))[..., None, :]).any(2)

    def _has_ignored_regions(self) -> bool:
        return "ignored_regions" in self and self.ignored_regions.numel() > 0

    def chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        """The boxes and their mask, a few at a time."""
        return zip(self.boxes.split(_BOXES_AT_ONCE, 1), self.mask.split(_BOXES_AT_ONCE, 1))

    def footprints(self, grid: BEVGrid, mask: Tensor | None = None) -> Tensor:
        """Bool [batch, y, x]: the cells whose centre lies under a box, or under one that `mask` picks."""
        centres, covered = grid.centres(self.boxes.device), []
        for boxes, real in Targets(boxes=self.boxes, mask=self.mask if mask is None else mask).chunks():
            boxes = boxes[:, :, None]
            along, across = in_box_axes(centres - boxes[..., :2], boxes)
            inside = (along.abs() <= boxes[..., 3] / 2) & (across.abs() <= boxes[..., 4] / 2)
            covered.append((inside & real[..., None]).any(1))
        return torch.stack(covered).any(0).unflatten(1, grid.shape)


def _check_boxes(boxes: Any, labels: Any, batch: int, classes: int) -> None:
    fits = isinstance(boxes, Tensor) and isinstance(labels, Tensor) and boxes.shape[2:] in ((7,), (9,))
    if not fits or labels.shape != boxes.shape[:2] or len(boxes) != batch or labels.is_floating_point():
        raise InputError(
            f"targets needs the tensors boxes [{batch}, K, 7 or 9] and integer labels [{batch}, K]. "
            "Pad them to one K, with the label -1."
        )
    if not boxes.shape[1]:
        raise InputError("targets has room for no box. Pad it to one, with the label -1.")
    if (labels >= classes).any():
        raise InputError(f"targets has the label {int(labels.max())}, and the model {classes} classes.")
    used = boxes[labels >= 0]
    if not (used[:, :7].isfinite().all() and (used[:, 3:6] > 0).all()):
        raise InputError(
            "Each box in targets needs a finite centre and yaw, and a positive size, or the label -1."
        )


def _in_view(boxes: Tensor, cameras: Cameras) -> Tensor:
    """[batch, K]: whether a part of each box is in some camera's image."""
    boxes = boxes[:, :, None]
    along, across, up = (upload(_LATTICE, boxes.device) * boxes[..., 3:6]).unbind(-1)
    cos, sin = boxes[..., 6].cos(), boxes[..., 6].sin()
    points = boxes[..., :3] + torch.stack([along * cos - across * sin, along * sin + across * cos, up], -1)
    return cameras.project(points.flatten(1, 2)[:, None])[1].any(1).unflatten(1, (-1, len(_LATTICE))).any(2)


def box_tensors(samples: Sequence[Boxes], classes: Sequence[str]) -> dict[str, Tensor]:
    """The boxes of these classes and the vehicles, without those that have no lidar or radar point."""
    names = [label for label in {x for boxes in samples for x in boxes.labels} if is_vehicle(label)]
    samples = [boxes[np.isin(boxes.labels, [*classes, *names]) & (boxes.points != 0)] for boxes in samples]
    shape = (len(samples), max(1, *map(len, samples)))
    values, labels, vehicles = np.zeros((*shape, 9), np.float32), np.full(shape, -1), np.zeros(shape, bool)
    for index, boxes in enumerate(samples):
        values[index, : len(boxes)], vehicles[index, : len(boxes)] = (
            boxes.values,
            np.isin(boxes.labels, names),
        )
        labels[index, : len(boxes)] = [
            classes.index(name) if name in classes else -1 for name in boxes.labels
        ]
    return dict(zip(("boxes", "labels", "is_vehicle"), map(torch.from_numpy, (values, labels, vehicles))))


def frame_targets(frames: Sequence[Frame], classes: Sequence[str]) -> dict[str, Tensor]:
    """What `Targets.checked` takes. `ignored_regions` has the outlines of the ignored boxes too."""
    by_frame = [
        list(map(np.vstack, zip(frame.ignored_regions, outlines(frame.rig, frame.ignored_boxes.values))))
        for frame in frames
    ]
    most = max(len(regions) for by_camera in by_frame for regions in by_camera)
    ignored = torch.full((len(frames), max(len(frame.rig) for frame in frames), most, 4), _NOWHERE)
    for sample, by_camera in enumerate(by_frame):
        for camera, regions in enumerate(by_camera):
            ignored[sample, camera, : len(regions)] = torch.from_numpy(regions)
    return box_tensors([frame.annotations for frame in frames], classes) | {"ignored_regions": ignored}


def in_box_axes(vectors: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The parts of vectors [..., 2+] along the length and the width of boxes [..., 7+]."""
    x, y, cos, sin = vectors[..., 0], vectors[..., 1], boxes[..., 6].cos(), boxes[..., 6].sin()
    return x * cos + y * sin, y * cos - x * sin
