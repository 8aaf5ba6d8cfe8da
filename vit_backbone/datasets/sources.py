"""Telling a source of calibrated frames from a folder of plain images."""

from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from .detection.dataset import NoLabelsFound, open_dataset
from .detection.settings import read_settings
from .frames import kitti, open_frames

_SURE_SIGNS = ("sample_data.json", "*/sample_data.json", "rig.json", "rig.yaml", "rig.yml", "*info*.pkl")
_YAML = (".yaml", ".yml")


def holds_frames(path: Path) -> bool:
    """Whether a path is meant for `open_frames`, which then reports any fault in it."""
    if path.is_file():
        return path.suffix.lower() not in _YAML or _may_list_frames(path)
    if not path.is_dir() or kitti.is_kitti(path) or any(any(path.glob(name)) for name in _SURE_SIGNS):
        return True
    if not any(map(_may_list_frames, path.glob("[!.]*"))):
        return False
    with suppress(InputError):
        return bool(open_frames(path))
    try:  # a faulty source of frames, or a stray file in a 2D dataset
        open_dataset(path)
    except InputError as error:
        return isinstance(error, NoLabelsFound)
    return False


def _may_list_frames(path: Path) -> bool:
    if path.suffix.lower() in _YAML and path.is_file():
        with suppress(InputError):
            return b"cameras:" in path.read_bytes() or read_settings(path) is None
        return path.stem.lower() not in ("data", "dataset")
    return path.suffix.lower() == ".pkl"
