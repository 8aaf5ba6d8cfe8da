"""A frame before its images are read, and what the readers have in common."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from ...geometry.plausibility import ego_pose_faults, rig_faults
from ...geometry.rig import CameraRig
from ..images import read_header, read_image
from ..split_names import split_called
from .clocks import LONGEST_STAGGER
from .trust import Trust


@dataclass(frozen=True)
class FrameRecord:
    """A `Frame` with paths in place of its images. `load` reads the images."""

    token: str
    scene: str
    seconds: float | None
    paths: tuple[Path, ...]
    rig: CameraRig
    world_from_ego: np.ndarray | None
    annotations: Boxes
    ignored_boxes: Boxes = field(default_factory=Boxes.of)
    ignored_regions: tuple[np.ndarray, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "ignored_regions", regions_by_camera(self.ignored_regions, self.rig))

    def load(self) -> Frame:
        images = tuple(torch.from_numpy(self._pixels(i)).permute(2, 0, 1) for i in range(len(self.paths)))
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
        self._check_sizes([self._size(camera) for camera in range(len(self.paths))])

    def _pixels(self, camera: int) -> np.ndarray:
        return read_image(self.paths[camera], upright=False)

    def _size(self, camera: int) -> tuple[int, int]:
        return stored_size(self.paths[camera])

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


def overlap_faults(where: Path, splits: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """`splits` names the frames or scenes of each split."""
    kinds = {name: split_called(name) for name in splits}
    for train, scored in itertools.permutations(splits, 2):
        held_out = kinds[train] == "train" and kinds[scored] in ("val", "test")
        if held_out and (both := set(splits[train]) & set(splits[scored])):
            yield (
                f"{where}: {len(both)} of the entries of {scored!r}, such as {min(both)!r}, are in {train!r} "
                "too, which makes scores too high. Keep each in one list."
            )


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
    trust: Trust
    uncounted = False  # see `never_counted`
    _checked_rig: CameraRig | None = None  # the last one, which many frames may share

    @abstractmethod
    def _record(self, index: int) -> FrameRecord: ...

    def place(self, index: int) -> str:
        """The file and entry of a frame, for messages."""
        return f"{self.path}, frame {index}"

    def exposure_seconds(self, index: int) -> dict[str, float]:
        """When each camera took its image of a frame, if the source says."""
        return {}

    def split_faults(self) -> Iterator[str]:
        """What would make a split's scores wrong. They matter only once a split is chosen."""
        yield from ()

    def warnings(self) -> Iterator[str]:
        """What may be a mistake, and does not show in the records."""
        yield from ()

    def check_rig(self, rig: CameraRig) -> None:
        if rig is not self._checked_rig:
            self.trust.refuse("trust_calibration", rig_faults(rig))
            self._checked_rig = rig

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[i] for i in chosen]
        with naming(self.place(chosen)):
            record = self._record(chosen)
            self.check_rig(record.rig)
            self.trust.refuse("trust_calibration", ego_pose_faults(record.world_from_ego))
            self.trust.refuse("trust_pairing", _pairing_faults(record, self.exposure_seconds(chosen)))
        if self.uncounted:
            boxes = replace(record.annotations, points=np.full(len(record.annotations), -1))
            return replace(record, annotations=boxes)
        return record


def _pairing_faults(record: FrameRecord, seconds: dict[str, float]) -> Iterator[str]:
    first_with: dict[Path, str] = {}
    for name, path in zip(record.rig.names, record.paths):
        if (first := first_with.setdefault(path, name)) != name:
            yield f"{first} and {name} have the same image, {path}. Give each camera its own."
    names = sorted(seconds, key=seconds.__getitem__)
    if names and (stagger := seconds[names[-1]] - seconds[names[0]]) > LONGEST_STAGGER:
        yield (
            f"the cameras are out of step: by their timestamps, the image of {names[-1]} was taken "
            f"{stagger:,.3g} seconds after that of {names[0]}. Give each frame the images of one moment."
        )


def predecessor(frames: Sequence[FrameRecord], index: int, record: FrameRecord) -> FrameRecord | None:
    """The frame before `record`, if it is of the same scene and at most 2 seconds older."""
    before = frames[index - 1] if index > 0 else None
    return before if before and follows(record, before) else None
