"""A frame before its images are read, and what the readers have in common."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...errors import InputError
from ...geometry.boxes import Boxes
from ...geometry.frame import Frame, follows, regions_by_camera
from ...geometry.rig import CameraRig
from ..images import read_header, read_image


@dataclass(frozen=True)
class FrameRecord:
    """A `Frame` with paths in place of its images, and with its time. `load` reads the images."""

    token: str
    scene: str
    seconds: float
    paths: tuple[Path, ...]
    rig: CameraRig
    world_from_ego: np.ndarray | None
    annotations: Boxes
    ignored_boxes: Boxes = field(default_factory=Boxes.of)
    ignored_regions: tuple[np.ndarray, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "ignored_regions", regions_by_camera(self.ignored_regions, self.rig))

    def load(self) -> Frame:
        images = tuple(
            torch.from_numpy(read_image(path, upright=False)).permute(2, 0, 1) for path in self.paths
        )
        self._check_sizes([tuple(image.shape[1:]) for image in images])
        return Frame(
            images,
            self.rig,
            self.annotations,
            self.world_from_ego,
            self.token,
            self.scene,
            self.ignored_boxes,
            self.ignored_regions,
            self.seconds,
        )

    def check_images(self) -> None:
        """Raise what `load` would, as far as the images' headers show it."""
        self._check_sizes([stored_size(path) for path in self.paths])

    def _check_sizes(self, sizes: list[tuple[int, ...]]) -> None:
        for path, size, (height, width) in zip(self.paths, sizes, self.rig.sizes):
            if size != (height, width):
                raise InputError(
                    f"{path} is {size[1]}x{size[0]}, but its camera is calibrated for "
                    f"{width}x{height}. Use the original image, or scale the intrinsics and the size alike."
                )


def stored_size(path: Path) -> tuple[int, int]:
    """Height and width, without the search for EXIF data, which decodes the whole of a PNG."""
    try:
        with Image.open(path) as image:
            return image.height, image.width
    except (OSError, SyntaxError, Image.DecompressionBombError):
        return read_header(path, upright=False).size  # raises with the usual message


@contextmanager
def naming(where: object) -> Iterator[None]:
    """Put the place in front of any fault in what is read inside the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
    except KeyError as error:
        raise InputError(f"{where}: {error} is missing. docs/reference/data.md lists the fields.") from error
    except OSError as error:
        raise InputError(f"{where}: cannot read {str(error.filename)[:200]}: {error.strerror}.") from error
    except MemoryError as error:
        raise InputError(f"{where}: it does not fit in memory. Split it into several files.") from error
    except (TypeError, ValueError, AttributeError, IndexError, ArithmeticError, RuntimeError) as error:
        raise InputError(
            f"{where}: a field has the wrong form ({error}). See docs/reference/data.md."
        ) from error


def no_such_split(path: Path, split: str, splits: Sequence[str], how_to_add: str) -> InputError:
    choice = f"Choose one of {', '.join(splits)}, or add it." if splits else "Set split to None, or add it."
    return InputError(f"{path} has no split {split!r}. {choice} {how_to_add}")


def point_count(lidar: Any, radar: Any) -> float:
    """The points in a box, or -1 if the lidar's were not counted and the radar has none."""
    lidar, radar = (-1.0 if count is None else float(count) for count in (lidar, radar))
    return max(lidar, 0) + radar if radar > 0 else lidar if lidar >= 0 else -1.0


def never_counted(point_counts: Iterable[np.ndarray]) -> bool:
    """Whether a source gives 0 points where it means that nobody counted: no box at all has a point."""
    zeros = False
    for counts in point_counts:
        if (counts > 0).any():
            return False
        zeros = zeros or bool((counts == 0).any())
    return zeros


class FrameSource(Sequence[FrameRecord]):
    """Builds and checks each record when it is asked for, so that opening stays quick."""

    path: Path
    trust_calibration = False  # the user vouches for cameras that look unlikely
    uncounted = False  # see `never_counted`

    @abstractmethod
    def _record(self, index: int) -> FrameRecord: ...

    def place(self, index: int) -> str:
        """The file and entry of a frame, for messages."""
        return f"{self.path}, frame {index}"

    def exposure_seconds(self, index: int) -> dict[str, float]:
        """When each camera took its image of a frame, if the source says."""
        return {}

    def warnings(self) -> Iterator[str]:
        """Likely mistakes that the records do not show."""
        if self.uncounted:
            yield (
                f"{self.path}: every box has num_lidar_pts 0, which would mark them all as hidden, so the "
                "counts are ignored. Write -1 where points were not counted."
            )

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[i] for i in chosen]
        with naming(self.place(chosen)):
            record = self._record(chosen)
        if self.uncounted:
            boxes = replace(record.annotations, points=np.full(len(record.annotations), -1))
            return replace(record, annotations=boxes)
        return record


def predecessor(frames: Sequence[FrameRecord], index: int, record: FrameRecord) -> FrameRecord | None:
    """The frame before `record`, if it is of the same scene and at most 2 seconds older."""
    before = frames[index - 1] if index > 0 else None
    return before if before and follows(record, before) else None
