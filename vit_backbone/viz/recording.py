"""A Rerun recording: cameras, boxes, the vehicle map and a planned path on one timeline."""

import importlib.util
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from ..errors import InputError
from ..files import atomic_path
from ..geometry.boxes import Boxes
from ..geometry.frame import Frame
from ..geometry.rig import CameraRig
from ..models.bev.grid import BEVGrid
from .canvas import colour_of

_APPLICATION = "vit-backbone"
_EGO = "world/ego"
_GREY, _MAP_COLOUR = (125, 125, 130), (90, 110, 220)


@contextmanager
def open_recording(path: Path, notice: str) -> Iterator["Recording"]:
    """The file appears once all its frames are written."""
    if importlib.util.find_spec("rerun") is None:
        raise InputError('--rerun needs rerun-sdk. In a checkout, run: pip install ".[rerun]"')
    import rerun

    if path.exists():
        with path.open("rb") as file:
            if _APPLICATION.encode() not in file.read(4096):
                raise InputError(f"{path} exists, and predict did not write it. Choose another -o.")
    with atomic_path(path) as scratch:
        stream = rerun.RecordingStream(_APPLICATION)
        stream.save(scratch)
        try:
            if notice:
                stream.log("notice", rerun.TextDocument(notice), static=True)
            yield Recording(rerun, stream)
        finally:
            stream.disconnect()


class Recording:
    def __init__(self, rerun: Any, stream: Any) -> None:
        self._rerun, self._stream = rerun, stream
        self._origin: np.ndarray | None = None  # Rerun's float32 would round UTM coordinates to half a metre
        stream.log("world", rerun.ViewCoordinates.FLU, static=True)

    def add(
        self,
        index: int,
        frame: Frame,
        boxes: Boxes,
        grid: BEVGrid,
        vehicles: np.ndarray | None,
        paths: Mapping[str, np.ndarray],
    ) -> None:
        rerun, log = self._rerun, self._stream.log
        self._stream.reset_time()
        self._stream.set_time("frame", sequence=index)
        if frame.seconds is not None:
            self._stream.set_time("seconds", duration=frame.seconds)
        log(_EGO, self._pose(self._from_origin(frame.world_from_ego)))
        for camera, name in enumerate(frame.rig.names):
            entity, (height, width) = [*_EGO.split("/"), "cameras", name], frame.rig.sizes[camera]
            # Rerun's pixel (0, 0) is a corner, and ours is a centre.
            intrinsics = frame.rig.intrinsics[camera].numpy() + [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]
            log(entity, self._pose(frame.rig.ego_from_camera[camera].numpy()))
            log(entity, rerun.Pinhole(image_from_camera=intrinsics, width=width, height=height))
            if frame.images:
                rgb = _as_pinhole(frame.images[camera].permute(1, 2, 0).numpy(), frame.rig.select([camera]))
                log(entity, rerun.Image(np.ascontiguousarray(rgb)).compress(jpeg_quality=85))
        names = [f"{label} {number}" for label, number in zip(boxes.labels, boxes.ids)]
        log(f"{_EGO}/boxes", self._boxes(boxes, colors=[colour_of(x) for x in boxes.labels], labels=names))
        log(f"{_EGO}/annotations", self._boxes(frame.annotations, colors=_GREY))
        if vehicles is not None:
            cells = grid.centres(torch.device("cpu")).numpy()[vehicles.ravel() > 0.5]
            flat = {"sizes": [(grid.cell, grid.cell, 0.02)] * len(cells), "fill_mode": "solid"}
            centres = np.pad(cells, ((0, 0), (0, 1)))
            log(f"{_EGO}/vehicle_map", rerun.Boxes3D(centers=centres, colors=_MAP_COLOUR, **flat))
        for command, waypoints in paths.items():
            line = np.pad(waypoints, ((1, 0), (0, 1)))
            log(f"{_EGO}/path", rerun.LineStrips3D([line], colors=colour_of(command), labels=[command]))

    def _from_origin(self, world_from_ego: np.ndarray | None) -> np.ndarray:
        if world_from_ego is None:
            return np.eye(4)
        if self._origin is None:
            self._origin = np.pad(world_from_ego[:3, 3:], ((0, 1), (3, 0)))
        return world_from_ego - self._origin

    def _pose(self, matrix: np.ndarray) -> Any:
        return self._rerun.Transform3D(translation=matrix[:3, 3], mat3x3=matrix[:3, :3])

    def _boxes(self, boxes: Boxes, **style: Any) -> Any:
        half_yaw = boxes.values[:, 6] / 2
        turns = np.column_stack([0 * half_yaw, 0 * half_yaw, np.sin(half_yaw), np.cos(half_yaw)])
        return self._rerun.Boxes3D(
            centers=boxes.values[:, :3], sizes=boxes.values[:, 3:6], quaternions=turns, **style
        )


def _as_pinhole(rgb: np.ndarray, rig: CameraRig) -> np.ndarray:
    """Rerun knows no distortion, so it gets the image that a pinhole with these intrinsics would take."""
    if rig.lenses[0].model == "pinhole":
        return rgb
    intrinsics = rig.intrinsics[0].float()
    rows, columns = torch.meshgrid(*(torch.arange(side).float() for side in rgb.shape[:2]), indexing="ij")
    rays = torch.stack([columns, rows, torch.ones_like(rows)], -1) @ intrinsics.inverse().T
    plane, seen = rig.lenses[0].project(rays)
    source = (plane @ intrinsics[:2, :2].T + intrinsics[:2, 2]).where(seen[..., None], -1).numpy()
    return cv2.remap(np.ascontiguousarray(rgb), source[..., 0], source[..., 1], cv2.INTER_LINEAR)
