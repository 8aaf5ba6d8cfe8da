"""A frame before its images are read, and what the readers have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...errors import InputError
from ...geometry.boxes import Boxes
from ...geometry.frame import Frame
from ...geometry.rig import CameraRig
from ..images import read_image


@dataclass(frozen=True)
class FrameRecord:
    token: str
    scene: str
    seconds: float
    paths: tuple[Path, ...]
    rig: CameraRig
    world_from_ego: np.ndarray | None
    annotations: Boxes

    def load(self) -> Frame:
        images = tuple(
            torch.from_numpy(read_image(path, upright=False)).permute(2, 0, 1) for path in self.paths
        )
        for path, image, (height, width) in zip(self.paths, images, self.rig.sizes):
            if image.shape[1:] != (height, width):
                raise InputError(
                    f"{path} is {image.shape[2]}x{image.shape[1]}, but its camera is calibrated for "
                    f"{width}x{height}. Use the original image, or scale the intrinsics and the size alike."
                )
        return Frame(images, self.rig, self.annotations, self.world_from_ego, self.token, self.scene)


@contextmanager
def naming(where: object) -> Iterator[None]:
    """Put the place in front of any fault in what is read inside the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
    except KeyError as error:
        raise InputError(f"{where}: {error} is missing. docs/data.md lists the fields.") from error
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(f"{where}: a field has the wrong form ({error}). See docs/data.md.") from error


class FrameSource(Sequence[FrameRecord]):
    """Builds and checks each record when it is asked for, so that opening stays quick."""

    path: Path

    @abstractmethod
    def _record(self, index: int) -> FrameRecord: ...

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[i] for i in chosen]
        with naming(f"{self.path}, frame {chosen}"):
            return self._record(chosen)


def predecessor(frames: Sequence[FrameRecord], index: int, record: FrameRecord) -> FrameRecord | None:
    """The frame before `record`, if it is of the same scene and at most 2 seconds older."""
    before = frames[index - 1] if index > 0 else None
    return (
        before
        if before and before.scene == record.scene and 0 < record.seconds - before.seconds <= 2
        else None
    )
