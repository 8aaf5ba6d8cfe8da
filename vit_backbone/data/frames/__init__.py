"""Calibrated multi-camera frames, from nuScenes tables, info files or rig files."""

from collections.abc import Sequence
from pathlib import Path

from ...errors import InputError
from ...files import PathLike
from ...geometry.frame import Frame
from .infos import InfoFile
from .record import FrameRecord, FrameSource
from .rig_file import RigFile
from .tables import Tables

_OFFICIAL = {"train": "v1.0-trainval", "val": "v1.0-trainval", "test": "v1.0-test"}
RIG_SUFFIXES = (".yaml", ".yml", ".json")


def open_frames(
    path: PathLike, *, split: str | None = None, box_layout: str | None = None
) -> Sequence[FrameRecord]:
    """The frames of a source, scene by scene and in time order, without reading their images.

    `split` picks scenes from raw tables. `box_layout` says how an older info file stores its boxes.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Give an info file, a nuScenes root or a rig file.")
    if split in _OFFICIAL and (path / _OFFICIAL[split]).is_dir():
        path /= _OFFICIAL[split]
    source: FrameSource
    if path.is_dir() and (
        tables := _only([*path.glob("sample_data.json")] or [*path.glob("*/sample_data.json")])
    ):
        source = Tables(tables.parent, split)
    elif path.is_dir():
        found = _only(
            [
                p
                for p in path.iterdir()
                if p.suffix.lower() in (".pkl", ".yaml", ".yml") or p.name == "rig.json"
            ]
        )
        if found is None:
            raise InputError(f"{path} holds no nuScenes tables, info file (.pkl) or rig file (.yaml).")
        return open_frames(found, split=split, box_layout=box_layout)
    elif split is not None:
        raise InputError(f"{path} is one split already. Set split to None; it is for raw tables.")
    elif path.suffix.lower() == ".pkl":
        source = InfoFile(path, box_layout)
    elif path.suffix.lower() in RIG_SUFFIXES:
        source = RigFile(path)
    else:
        raise InputError(f"{path} is not an info file (.pkl), a rig file (.yaml, .json) or a nuScenes root.")
    if not source:
        raise InputError(f"{path} has no frames{f' in the split {split!r}' if split else ''}.")
    return source


def load_frame(
    path: PathLike, index: int = 0, *, split: str | None = None, box_layout: str | None = None
) -> Frame:
    """One frame of an info file, a nuScenes root or a rig file, with its images."""
    frames = open_frames(path, split=split, box_layout=box_layout)
    if not -len(frames) <= index < len(frames):
        raise InputError(f"{path} has {len(frames)} frames, so there is no frame {index}.")
    return frames[index].load()


def _only(paths: list[Path]) -> Path | None:
    if len(paths) > 1:
        names = sorted(str(p.parent if p.name == "sample_data.json" else p) for p in paths)
        raise InputError(f"Several sources are there. Give one of: {', '.join(names)}.")
    return paths[0] if paths else None
