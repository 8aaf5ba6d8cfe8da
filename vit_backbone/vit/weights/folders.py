"""The files in a model's folder, as transformers and timm write them."""

from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files import read_json

WEIGHTS_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def weights_file(folder: Path) -> Path:
    for name in WEIGHTS_FILES:
        if (folder / name).is_file() and all(shard.is_file() for shard in shards_of(folder / name)):
            return folder / name
    for name in WEIGHTS_FILES:  # reading it will name the shard that is missing
        if (folder / name).is_file():
            return folder / name
    raise InputError(
        f"{folder} holds no model.safetensors or pytorch_model.bin. Give the weights file itself."
    )


def shards_of(path: Path) -> list[Path]:
    """The files that an index lists. Any other file is its own only shard."""
    if not path.name.endswith(".index.json"):
        return [path]
    names = optional_json(path).get("weight_map")
    if not isinstance(names, dict) or not names:
        raise InputError(f"{path} lists no shards under weight_map. Download or copy it again.")
    return sorted({path.with_name(Path(str(name)).name) for name in names.values()})


def optional_json(path: Path) -> dict[str, Any]:
    content = read_json(path) if path.is_file() else {}
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return content
