"""From a hub name, a folder or a file to tensors and the configs beside them."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from ..errors import InputError
from ..files import PathLike, read_json
from ..pickles import load_torch_file

State = dict[str, Tensor]
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")


@dataclass
class Checkpoint:
    name: str
    state: State
    config: dict[str, Any] = field(default_factory=dict)
    preprocessor: dict[str, Any] = field(default_factory=dict)


def read_checkpoint(source: PathLike) -> Checkpoint:
    name, path = str(source), Path(source).expanduser()
    if not path.exists():
        if path.suffix.lower() in _SUFFIXES or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
            raise InputError(
                f"Unknown model {name!r}: no such file or folder, and not a hub name such as "
                "'facebook/dinov2-small' or 'timm/vit_small_patch16_224.augreg_in21k'."
            )
        path = _download(name)
    if path.is_dir():
        found = [path / file for file in _WEIGHTS if (path / file).is_file()]
        if not found:
            raise InputError(f"{path} holds no {_WEIGHTS[0]} or {_WEIGHTS[2]}. Give the weights file itself.")
        path = found[0]
    checkpoint = Checkpoint(name, _read_state(path))
    if path.name in _WEIGHTS:  # a config.json beside any other file may describe another model
        checkpoint.config = _optional_json(path.with_name("config.json"))
        checkpoint.preprocessor = _optional_json(path.with_name("preprocessor_config.json")) or (
            _optional_json(path.with_name("processor_config.json")).get("image_processor", {})
        )
    return checkpoint


def _optional_json(path: Path) -> dict[str, Any]:
    content = read_json(path) if path.is_file() else {}
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return content


def _download(name: str) -> Path:
    """The cached folder of a hub model, fetched first if it is not there whole."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json")
    if isinstance(config, str):
        folder = Path(config).parent
        described = (folder / "preprocessor_config.json").is_file() or name.startswith("timm/")
        if described and (folder / _WEIGHTS[0]).is_file():
            return folder
    try:
        for weights in ("model*.safetensors", "pytorch_model*.bin"):
            folder = Path(snapshot_download(name, allow_patterns=["*.json", weights]))
            if any(folder.glob(weights)):
                break
    except Exception as error:  # the hub client's errors share no base class across its versions
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        status = getattr(getattr(error, "response", None), "status_code", status)
        if status in (401, 403, 404):
            raise InputError(
                f"Unknown model {name!r}: it is no local folder, and the Hugging Face hub answered "
                f"{status}. Check the spelling; for a gated model, accept its licence and set HF_TOKEN."
            ) from error
        raise InputError(
            f"Cannot download {name!r}, and it is not in the cache ({type(error).__name__}). Check the "
            "network and HF_HUB_OFFLINE, or download it elsewhere and give the folder."
        ) from error
    return folder


def _read_state(path: Path) -> State:
    if path.name.endswith(".index.json"):
        shards = sorted(set(_optional_json(path).get("weight_map", {}).values()))
        return {k: v for shard in shards for k, v in _read_state(path.with_name(Path(shard).name)).items()}
    content = _read_file(path)
    for wrapper in ("state_dict", "model", "teacher", "module"):
        if isinstance(content, dict) and isinstance(content.get(wrapper), dict):
            content = content[wrapper]
    tensors = content.items() if isinstance(content, dict) else ()
    state = {str(key): value for key, value in tensors if isinstance(value, Tensor)}
    if not state:
        raise InputError(f"{path} holds no named tensors. Save a model's state_dict().")
    return state


def _read_file(path: Path) -> Any:
    try:
        return load_file(path) if path.suffix.lower() == ".safetensors" else load_torch_file(path)
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(
            f"{path} is cut off, damaged or not a weights file ({str(error).split('.')[0][:120]}). "
            "Delete it and download or copy it again."
        ) from error


def load_checkpoint_meta(path: Path) -> dict[str, Any]:
    """A training checkpoint's metadata. Reading it also proves the file whole and free of code."""
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    content = _read_file(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a checkpoint. Give a .pth file from a work folder.")
    return content.get("meta", {})
