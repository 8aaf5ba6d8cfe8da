"""The check that keeps a command's output from replacing what the command did not make."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from ..datasets.images import READ_SUFFIXES, check_replaceable
from ..errors import InputError
from ..files import PathLike

# Kinds of file that commands read, often by way of another file that names them.
_INPUT_KINDS = (
    READ_SUFFIXES,
    (".yaml", ".yml", ".json", ".pkl", ".xml", ".txt"),
    (".py",),
    (".pth", ".ckpt", ".safetensors"),
)


def check_output(
    output: PathLike,
    usual_suffix: str,
    source: PathLike | None = None,
    others: tuple[PathLike, ...] = (),
    box_layout: str | None = None,
    stores: str = "tokens",
) -> None:
    """Refuse an output file that is an input, or is plainly someone else's.

    The command writes files that end in `usual_suffix`. It reads `source`, which is an image, a source of
    frames or a folder of images, and `others`, such as weights and configs. A safetensors file that it
    writes `stores` "tokens" or "weights".
    """
    target = Path(output)
    if not target.is_file():
        return
    given = [Path(path).expanduser() for path in (source, *others) if path]
    files = [file for path in given for file in (path, *path.glob("*model*.bin"), path / "model.safetensors")]
    if any(file.is_file() and file.samefile(target) for file in files):
        raise _refusal(target, "is an input of this command")
    suffix = target.suffix.lower()
    if usual_suffix in READ_SUFFIXES and suffix in READ_SUFFIXES:
        check_replaceable(target)
    elif usual_suffix == ".safetensors" and (content := _tensors_in(target)):
        if content != stores:
            raise _refusal(target, f"holds {content}")
    elif any(suffix in kind and usual_suffix not in kind for kind in _INPUT_KINDS):
        raise _refusal(target, "is not a kind of file that this command writes")


def _refusal(target: Path, cause: str) -> InputError:
    return InputError(f"{target} {cause}, and -o would replace it. Choose another name.")


def _tensors_in(path: Path) -> str | None:
    try:
        with safe_open(path, "pt") as file:
            if (file.metadata() or {}).get("format") == "vit_backbone.tokens":
                return "tokens"
            return "weights" if "spec_json" in file.keys() else "another model"  # noqa: SIM118  (not a dict)
    except (SafetensorError, OSError):
        return None
