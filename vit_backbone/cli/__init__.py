"""The `vit-backbone` command. Each command is a module with `add_arguments` and `run`."""

import argparse
import contextlib
import errno
import importlib
import json
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from ..errors import NO_LIBGL, InputError

COMMANDS = (
    "demo",
    "fetch",
    "doctor",
    "tokens",
    "swap",
    "compare",
    "train",
    "test",
    "predict",
    "ask",
    "scenes",
    "explore",
    "distill",
    "export",
    "bench",
)
_DISK_FAULTS: dict[int | None, str] = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some space, or write elsewhere."),
    **dict.fromkeys((errno.EACCES, errno.EROFS), "Change its permissions, or choose another folder."),
}


def build_parser(names: Sequence[str] = COMMANDS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="vit-backbone", description="A ViT backbone for perception.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in names:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.add_argument(
            "--json", action="store_true", help="print the result as JSON, the rest to stderr"
        )
        command.set_defaults(run=module.run, usual_output=command.get_default("output"))
    return parser


def _check_output(args: argparse.Namespace) -> None:
    """One check for every command that writes a file. Those that write a folder check the files in it."""
    if suffix := Path(getattr(args, "usual_output", None) or "").suffix:
        from ..formats.outputs import check_output

        given = vars(args)
        others = tuple(given[name] for name in ("weights", "config", "checkpoint") if given.get(name))
        check_output(args.output, suffix, given.get("path"), others, given.get("box_layout"))


def main(argv: list[str] | None = None) -> int:
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")  # mmengine's; users cannot act on it
    argv = sys.argv[1:] if argv is None else argv
    # Only the chosen command is imported, so that it starts quickly, and `doctor` runs in a broken install.
    chosen = [name for name in argv[:1] if name in COMMANDS]
    args = argparse.Namespace()
    try:
        args = build_parser(chosen or COMMANDS).parse_args(argv)
        with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
            _check_output(args)
            result = args.run(args)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, InputError):  # mmengine wraps what it builds
            cause = cause.__cause__
        if isinstance(error, ImportError) and "libGL" in str(error):
            cause = InputError(NO_LIBGL)
        if cause is None and "cfg_options" in args and "__init__() got an unexpected keyword" in str(error):
            cause = InputError(f"{error}. Mend that key in the config, or remove it.")
        if cause is None and isinstance(error, FileNotFoundError) and error.filename:
            hint = " Give your dataset with --data FOLDER." if "data" in args and not args.data else ""
            cause = InputError(f"{error.filename} does not exist.{hint}")
        if cause is None and isinstance(error, OSError) and error.errno in _DISK_FAULTS:
            where = error.filename or "the output"
            verb = "use" if error.errno == errno.EACCES else "write"
            cause = InputError(f"Cannot {verb} {where}: {error.strerror}. {_DISK_FAULTS[error.errno]}")
        if cause is None:
            raise
        print(f"{' '.join(['vit-backbone', *chosen])}: error: {cause}", file=sys.stderr)
        return 2
    if args.json:
        print(json.dumps(result))
    return 0 if result.get("ok", True) else 1
