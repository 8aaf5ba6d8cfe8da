"""A folder of stored tokens: an index, and a file for each frame. docs/reference/formats.md describes it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..datasets.frames import open_frames
from ..datasets.frames.record import FrameRecord, no_such_split
from ..errors import InputError
from ..files import PathLike, atomic_path, read_json
from ..geometry.boxes import Boxes
from ..geometry.frame import Frame
from ..geometry.lens import Lens
from ..geometry.rig import CameraRig
from ..models.cameras.stored import StoredFrame, TokenOrigin
from ..vit.spec import ViTSpec
from .fingerprint import digest, sample_file

FORMAT, VERSION = "vit_backbone.token_folder", 1
INDEX_NAME = "tokens.json"
_DECIMALS = 6  # to which a frame's numbers count when it is recognised


def is_token_folder(path: PathLike) -> bool:
    return (Path(path).expanduser() / INDEX_NAME).is_file()


def frame_path(folder: Path, index: int) -> Path:
    return folder / "frames" / f"{index:07d}.safetensors"


def read_index(folder: Path) -> dict[str, Any]:
    index = read_json(folder / INDEX_NAME) if is_token_folder(folder) else None
    if not isinstance(index, dict) or index.get("format") != FORMAT:
        raise InputError(
            f"{folder} is no token folder. Write one with: vit-backbone tokens PATH --all -o FOLDER"
        )
    if index.get("version") != VERSION:
        raise InputError(f"{folder} has token format {index.get('version')}. Upgrade vit-backbone.")
    return index


def describe(frame: Frame | FrameRecord) -> str:
    """As JSON, all of a frame but its images and its cameras' matrices."""
    about = {
        "token": frame.token,
        "scene": frame.scene,
        "seconds": frame.seconds,
        "cameras": frame.rig.names,
        "image_sizes": frame.rig.sizes,
        "lenses": [[lens.model, lens.coefficients] for lens in frame.rig.lenses],
        "world_from_ego": frame.world_from_ego,
        "annotations": _columns(frame.annotations),
        "ignored_boxes": _columns(frame.ignored_boxes),
        "ignored_regions": frame.ignored_regions,
    }
    return json.dumps(about, default=lambda array: array.tolist())


def _columns(boxes: Boxes) -> dict[str, np.ndarray]:
    return {key: column for key, column in vars(boxes).items() if key != "ids" or (column >= 0).any()}


def identify(record: FrameRecord) -> str:
    """A hash of all of a frame but its images. It leaves out the last digits, which differ between CPUs."""
    text = json.dumps([record.rig.intrinsics.tolist(), record.rig.ego_from_camera.tolist()])
    return digest(json.loads(x, parse_float=_rounded) for x in (describe(record), text))


def _rounded(number: str) -> float:
    return round(float(number), _DECIMALS) + 0.0  # which also turns -0.0 into 0.0


def with_stored_digits(record: FrameRecord, path: Path) -> FrameRecord:
    """With the boxes of the frame file at `path`, if they differ from its own only in the last digits."""
    if not path.exists():
        return record
    with _opened(path) as file:
        about = json.loads(file.metadata()["frame"])
    for key in ("annotations", "ignored_boxes"):
        now, then = getattr(record, key), Boxes.of(**about[key]).values
        same_count = now.values.shape == then.shape
        if same_count and np.allclose(now.values, then, rtol=0, atol=10**-_DECIMALS, equal_nan=True):
            record = replace(record, **{key: replace(now, values=then)})
    return record


def image_marks(records: Sequence[FrameRecord]) -> list[str]:
    """For each frame, a short hash of its first camera's picture. Earlier token folders have none."""
    if isinstance(records, StoredRecords):
        return records.image_marks()
    return [digest([sample_file(x.paths[0]), getattr(x, "pictures", [None])[0]]) for x in records if x.paths]


def write_frame(path: Path, frame: Frame, patches: Sequence[Tensor], cls: Sequence[Tensor]) -> None:
    """`frame` is as the ViT saw it, and the others are as in `StoredFrame`."""
    tensors = {f"patches.{index}": x.half() for index, x in enumerate(patches)}
    tensors |= {f"cls.{index}": x.half() for index, x in enumerate(cls)}
    if not all(x.isfinite().all() for x in tensors.values()):
        raise InputError(
            f"The tokens of frame {frame.token} do not fit in half precision. Use other weights."
        )
    tensors |= {"intrinsics": frame.rig.intrinsics, "ego_from_camera": frame.rig.ego_from_camera}
    with atomic_path(path) as scratch:
        stored = {name: x.cpu().contiguous().clone() for name, x in tensors.items()}
        save_file(stored, scratch, {"frame": describe(frame)})


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is missing or damaged ({error}). Delete it, and run `tokens --all` as before."
        ) from error


@dataclass(frozen=True, kw_only=True)
class StoredRecord(FrameRecord):
    """A stored frame before its tokens are mapped."""

    file: Path
    origin: TokenOrigin

    def load(self) -> StoredFrame:
        cameras = range(len(self.rig))
        with _opened(self.file) as file:
            patches = tuple(file.get_tensor(f"patches.{index}") for index in cameras)
            cls = tuple(file.get_tensor(f"cls.{index}") for index in cameras if "cls.0" in file.keys())  # noqa: SIM118
        shared = {key: value for key, value in vars(self).items() if key not in ("paths", "file")}
        return StoredFrame(images=(), patches=patches, cls=cls, **shared)

    def check_images(self) -> None:
        """There are none."""


class StoredRecords(Sequence[StoredRecord]):
    """The frames of a token folder, as `open_frames` gives a source's. It holds no open file."""

    def __init__(self, folder: PathLike, split: str | None = None) -> None:
        self.folder = Path(folder).expanduser().absolute()
        index = read_index(self.folder)
        try:
            self.origin = TokenOrigin(
                str(folder),
                index["weights"],
                index["fingerprint"],
                tuple(index["blocks"]),
                ViTSpec().changed(**index["spec"]),
                index["speed"],
            )
            self.splits, self._indices, complete = index["splits"], range(index["frames"]), index["complete"]
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{self.folder / INDEX_NAME} is damaged ({error}). Write the tokens again."
            ) from error
        if not complete:
            raise InputError(f"{folder} is not finished. Run the same `tokens --all` command again to go on.")
        if split is not None and split not in self.splits:
            raise no_such_split(self.folder, split, list(self.splits), "It has the splits of its source.")
        self._indices = self._indices if split is None else self.splits[split]

    def image_marks(self) -> list[str]:
        marks = read_index(self.folder).get("image_marks")
        return [marks[index] for index in self._indices] if marks else []

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        path = frame_path(self.folder, self._indices[index])
        with _opened(path) as file:
            about = json.loads(file.metadata()["frame"])
            intrinsics, poses = (file.get_tensor(name).numpy() for name in ("intrinsics", "ego_from_camera"))
            lenses = [Lens(*lens) for lens in about["lenses"]]
            return StoredRecord(
                about["token"],
                about["scene"],
                about["seconds"],
                (),
                CameraRig(about["cameras"], intrinsics, poses, about["image_sizes"], lenses),
                None if about["world_from_ego"] is None else np.array(about["world_from_ego"]),
                Boxes.of(**about["annotations"]),
                Boxes.of(**about["ignored_boxes"]),
                tuple(np.array(regions) for regions in about["ignored_regions"]),
                file=path,
                origin=self.origin,
            )


class _StoredFrames(Sequence[StoredFrame]):
    def __init__(self, records: StoredRecords) -> None:
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: Any) -> Any:
        found = self._records[index]
        return [record.load() for record in found] if isinstance(index, slice) else found.load()


def open_source(path: PathLike, split: str | None, box_layout: str | None) -> Sequence[FrameRecord]:
    """A token folder, or any source of `open_frames`."""
    if is_token_folder(path):
        return StoredRecords(path, split)
    return open_frames(path, split=split, box_layout=box_layout)


def open_tokens(folder: PathLike, *, split: str | None = None) -> Sequence[StoredFrame]:
    """The frames that `vit-backbone tokens PATH --all` stored, in their source's order.

    A frame's tokens are memory-mapped when it is asked for, so the sequence also serves DataLoader workers.
    `MultiCameraEncoder.encode_frames`, the BEV model and the planner take its frames as they take fresh ones.

    Args:
        folder: The command's output.
        split: One of the source's splits, such as "val".
    """
    return _StoredFrames(StoredRecords(folder, split))
