"""Reading text as people save it, and writing files whole or not at all."""

import importlib.util
import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from . import limits
from .errors import NO_MMDET, InputError

PathLike = str | os.PathLike[str]
LIBRARY_PREFIXES = ("mmdet::", "mmseg::", "mmdet3d::")  # of the configs that these libraries ship
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block ends without an error."""
    target = Path(path)
    if os.path.isdir(target):
        raise InputError(f"{target} is a folder; give a file name.")
    scratch = target.parent / f".partial-{uuid.uuid4().hex[:8]}{target.suffix}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
        mode = scratch.stat().st_mode
        yield scratch
        scratch.chmod(mode)  # safetensors replaces the file with one that only its owner can read
        scratch.replace(target)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot write {target}: {getattr(error, 'strerror', None) or error}.") from error
    finally:
        if os.path.exists(scratch):
            scratch.unlink()


def write_json(path: PathLike, value: Any, indent: int | None = 1) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps(value, indent=indent), encoding="utf-8")


def check_file_size(path: PathLike, limit: int) -> None:
    if Path(path).is_file():
        limits.check_limit(
            Path(path).stat().st_size, limit, f"Bytes in {path}", "Split it into several files."
        )


def read_text(path: PathLike, limit: int = limits.JSON_BYTES) -> str:
    """UTF-8 with or without a byte-order mark, or UTF-16 with one."""
    check_file_size(path, limit)
    try:
        raw = Path(path).read_bytes()
        return raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def read_json(path: PathLike) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, path: PathLike, **options: Any) -> Any:
    """`path` is for the message, and `options` are those of `json.loads`."""
    try:
        return json.loads(text, **options)
    except RecursionError as error:
        raise InputError(f"{path} is nested past the limit. Check its brackets.") from error
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def walk_files(
    root: Path, suffixes: tuple[str, ...], skip_folder: Callable[[Path], bool] = lambda folder: False
) -> Iterator[Path]:
    """The files under a folder, by name. Links are followed; hidden files and folders are left out."""
    seen = 0
    pending: list[tuple[Path, tuple[Path, ...]]] = [(root, ())]
    while pending:
        folder, above = pending.pop()
        if (real := folder.resolve()) in above:  # a link back up
            continue
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from error
        seen += len(entries)
        limits.check_limit(
            seen, limits.FILES, f"Files in {root}", "Give the folder that holds only the data."
        )
        subfolders = []
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                subfolders.append(folder / entry.name)
            elif entry.name.lower().endswith(suffixes):
                yield folder / entry.name
        pending += [(path, (*above, real)) for path in reversed(subfolders) if not skip_folder(path)]


def shipped_configs() -> Path:
    package = Path(__file__).parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def config_path(name: str) -> str:
    """The absolute path of a shipped config, or of `mmdet::FAMILY/NAME.py`, for use as a `_base_`."""
    if name.startswith(LIBRARY_PREFIXES):
        library, _, relative = name.partition("::")
        if (package := importlib.util.find_spec(library)) is None or package.origin is None:
            raise InputError(NO_MMDET if library == "mmdet" else f"{name} needs {library}. Install it.")
        return str(Path(package.origin).parent / ".mim" / "configs" / relative)
    root = shipped_configs()
    if not (root / name).is_file():
        shipped = sorted(p.relative_to(root).as_posix() for p in root.glob("[a-z]*/[a-z]*.py"))
        raise InputError(f"No shipped config is called {name!r}. Choose from: {', '.join(shipped)}.")
    return str(root / name)
