"""From a name on the Hugging Face hub to a folder."""

import re
from pathlib import Path

from ...errors import InputError
from .folders import WEIGHTS_FILES, shards_of

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?")  # OWNER/MODEL, or OWNER/MODEL@REVISION


def hub_folder(name: str) -> Path:
    """The cached folder of a hub model, fetched first if it is not there whole."""
    from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")
    cached = _cached_folder(repository, revision or None)
    if cached and _is_described(cached, repository):
        return cached
    try:
        for weights in ("model*.safetensors", "pytorch_model*.bin"):
            patterns = ["*.json", weights]
            folder = Path(snapshot_download(repository, revision=revision or None, allow_patterns=patterns))
            if any(folder.glob(weights)):
                break
    except Exception as error:  # the hub client's errors share no base class across its versions
        if cached and (cached / "config.json").is_file():  # many repositories have no preprocessor
            return cached
        raise _download_error(name, error) from error
    return folder


def _cached_folder(repository: str, revision: str | None) -> Path | None:
    """The folder, if every file of the weights is in it."""
    from huggingface_hub import try_to_load_from_cache

    for name in WEIGHTS_FILES:
        found = try_to_load_from_cache(repository, name, revision=revision)
        if isinstance(found, str) and all(shard.is_file() for shard in shards_of(Path(found))):
            return Path(found).parent
    return None


def _is_described(folder: Path, repository: str) -> bool:
    """Whether the configs are there too. Other programs cache the weights without their mean and std."""
    has_statistics = repository.startswith("timm/") or (folder / "preprocessor_config.json").is_file()
    return has_statistics and (folder / "config.json").is_file()


def _download_error(name: str, error: Exception) -> InputError:
    status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
    status = getattr(getattr(error, "response", None), "status_code", status)
    if status in (401, 403, 404):
        return InputError(
            f"Unknown model {name!r}: it is no local folder, and the Hugging Face hub answered {status}. "
            f"Check the spelling{' and the revision' * ('@' in name)}; for a gated model, accept its "
            "licence and set HF_TOKEN."
        )
    return InputError(
        f"Cannot download {name!r}, and it is not in the cache ({type(error).__name__}). Check the "
        "network and HF_HUB_OFFLINE, or download it elsewhere and give the folder."
    )
