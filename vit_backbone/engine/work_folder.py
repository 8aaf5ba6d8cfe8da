"""A training run's folder: one run at a time, and no file of an earlier run or of the user is lost."""

import itertools
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import InputError
from ..files import PathLike, atomic_path
from .configs import source

POINTER = "last_checkpoint"  # mmengine's file that names the latest checkpoint
_LOG_FOLDER = re.compile(r"\d{8}_\d{6}")
_USUAL_NAMES = ("epoch_{}.pth", "iter_{}.pth")


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write in the work folder {folder}: {error.strerror}. Choose another with --work-dir."
        ) from error


class WorkFolder:
    """`checkpoint_folder` and `name_template` are the checkpoint hook's, if the config sets them."""

    def __init__(
        self, path: PathLike, checkpoint_folder: PathLike | None = None, name_template: str | None = None
    ) -> None:
        self.path = Path(path)
        self.checkpoint_folder = Path(checkpoint_folder or path)
        templates = [*_USUAL_NAMES, *([name_template] if name_template else [])]
        self._names = [r"(\d+)".join(map(re.escape, re.split(r"\{.*?\}", pattern))) for pattern in templates]

    def create(self) -> None:
        with _writing_in(self.path):
            self.path.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, so it ends with the process, however that ends."""
        self.create()
        lock = FileLock(self.path / ".lock")
        with _writing_in(self.path):
            try:
                lock.acquire(timeout=0)
            except Timeout as error:
                raise InputError(
                    f"Another run is training in {self.path}. Wait for it, or choose another --work-dir."
                ) from error
        try:
            yield
        finally:
            lock.release()

    def checkpoints(self, best: bool = True) -> dict[Path, int]:
        """Each checkpoint with its epoch or step. `best` includes those that `save_best` wrote."""
        start = "(?:best_.*_)?" if best else ""
        return {
            path: int(match[1]) if match.lastindex else 0
            for path in sorted(self.checkpoint_folder.glob("*"))
            for name in self._names
            if (match := re.fullmatch(start + name, path.name))
        }

    def _pointer(self) -> str:
        pointer = self.path / POINTER
        return pointer.read_text(errors="replace").strip() if pointer.is_file() else ""

    def latest_checkpoint(self) -> str | None:
        """The pointer holds an absolute path, which leads into the original if this folder is a copy."""
        named = self._pointer()
        if "://" in named:
            return named
        if (here := self.checkpoint_folder / Path(named).name).is_file():
            return str(here)
        if found := self.checkpoints(best=False):
            return str(max(found, key=lambda path: (found[path], path.stat().st_mtime_ns)))
        if named and Path(named).is_file():
            raise InputError(
                f"{self.path} holds no checkpoint, and its {POINTER} names one of another run. Give "
                f"--resume {named} to go on from that, or leave out --resume to start afresh."
            )
        return None

    def _log_folders(self) -> list[Path]:
        return [path for path in sorted(self.path.glob("*")) if _LOG_FOLDER.fullmatch(path.name)]

    def _logged_configs(self) -> set[bytes]:
        copies = (
            folder / name for folder in self._log_folders() for name in ("config.py", "vis_data/config.py")
        )
        return {path.read_bytes() for path in copies if path.is_file()}

    def saved_configs(self) -> list[Path]:
        """The configs that runs saved here and that nobody has edited: each equals a copy among the logs."""
        logged = self._logged_configs()
        return [
            path for path in sorted(self.path.glob("*.py")) if path.is_file() and path.read_bytes() in logged
        ]

    def was_called(self, work_dir: str) -> bool:
        """Whether the run in this folder had this `work_dir`, before any copy or move."""
        lines = {f"work_dir = {quoted}".encode() for quoted in (repr(work_dir), source(work_dir))}
        written_in, stated = Path(self._pointer()).parent.parts, Path(work_dir).parts
        by_pointer = bool(stated) and written_in[-len(stated) :] == stated
        return by_pointer or any(lines & set(text.splitlines()) for text in self._logged_configs())

    def save_config(self, text: str, name: str, log_folder: PathLike) -> Path:
        """Save as NAME.py, or as NAME_run.py if that is a file of the user's."""
        ours = self.saved_configs()
        names = (self.path / f"{name}{'_run' * count}.py" for count in itertools.count())
        target = next(path for path in names if path in ours or not path.exists())
        for path in (Path(log_folder, "config.py"), target):
            with atomic_path(path) as scratch:
                scratch.write_text(text, encoding="utf-8")
        return target

    def set_aside_run(self, own_logs: PathLike, inherited: set[str]) -> dict[Path, Path]:
        """Move an earlier run into a subfolder, and return where each of its files went.

        A saved config whose absolute path is in `inherited` is copied, since the new config needs it.
        """
        if not (checkpoints := list(self.checkpoints())):
            return {}
        logs = [path for path in self._log_folders() if path.name != Path(own_logs).name]
        scores = [self.path / "test"] if WorkFolder(self.path / "test")._log_folders() else []
        pointer = [self.path / POINTER] if (self.path / POINTER).exists() else []
        configs = self.saved_configs()
        moved = self._move([*checkpoints, *pointer, *configs, *scores, *logs])
        with _writing_in(self.path):
            for path in configs:
                if os.path.abspath(path) in inherited:
                    shutil.copy(moved[path], path)
        return moved

    def set_aside_later_checkpoints(self, resumed: Path) -> dict[Path, Path]:
        """Going on from an earlier checkpoint would write over these."""
        steps = self.checkpoints()
        start = next((step for path, step in steps.items() if path.samefile(resumed)), None)
        return self._move([path for path, step in steps.items() if start is not None and step > start])

    def _move(self, paths: list[Path]) -> dict[Path, Path]:
        if not paths:
            return {}
        names = (f"earlier_run_{count}" for count in itertools.count(1))
        name = next(n for n in names if not any((path.parent / n).exists() for path in paths))
        with _writing_in(self.path):
            for path in paths:
                (path.parent / name).mkdir(exist_ok=True)
                path.rename(path.parent / name / path.name)
        return {path: path.parent / name / path.name for path in paths}
