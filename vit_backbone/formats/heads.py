"""A trained BEV model or planner without its frozen ViT, in one small file."""

import importlib.util
import json
from pathlib import Path
from typing import Any

from mmengine.registry import MODELS
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from ..errors import InputError
from ..files import PathLike, atomic_path
from ..models import registry  # noqa: F401
from ..models.architecture import architecture_of, check_registered
from ..models.parts import kind
from .checkpoint import NOTICE_ENTRY, Checkpoint
from .migrations import migrate_head

DEMO_HEAD = Path(__file__).parents[1] / "trained" / "bev.safetensors"
DEMO_PLANNER = DEMO_HEAD.with_name("planner.safetensors")
BACKBONE = "encoder.backbone."
REAL_HEAD = "real_vit-s"
_VERSION = "2"


def _head_folders() -> list[Path]:
    """Those of the package vit-backbone-heads, and of a checkout that is the working folder or the source."""
    package = importlib.util.find_spec("vit_backbone_heads")
    installed = package.submodule_search_locations if package else None
    return [*map(Path, installed or ()), Path("heads"), Path(__file__).parents[2] / "heads"]


def head_path(path: PathLike) -> Path:
    """A file, or the name of the head for real images."""
    if str(path) != REAL_HEAD:
        return Path(path).expanduser()
    for folder in _head_folders():
        if (file := folder / f"{REAL_HEAD}.safetensors").is_file():
            return file
    raise InputError(
        f"The head {REAL_HEAD} is for non-commercial use only, so it is installed apart. In a checkout, run "
        'pip install ./heads; or run pip install "git+URL#subdirectory=heads" with the repository\'s URL.'
    )


def _compact(x: Tensor) -> Tensor:
    """In float16, unless that would overflow, as a batch norm's variance may."""
    fits = x.is_floating_point() and x.half().isfinite().all()
    return (x.half() if fits else x).contiguous().cpu()


def save_head(model: nn.Module, config: dict[str, Any], path: PathLike, notice: str = "") -> None:
    """`config` is what built the model. `notice` is what each user should be told, such as a licence."""
    architecture = architecture_of(config)
    backbone, has_neck = architecture["backbone"], architecture["neck"] is not None
    is_frozen = architecture.pop("freeze_backbone") and not has_neck
    if not is_frozen or kind(backbone) != "ViTFeatures" or backbone["pretrained"] is None:
        raise InputError("A head file needs a frozen, pretrained ViTFeatures backbone, and no neck.")
    state = {key: _compact(x) for key, x in model.state_dict().items() if not key.startswith(BACKBONE)}
    with atomic_path(path) as scratch:
        save_file(state, scratch, {"version": _VERSION, "model": json.dumps(architecture), "notice": notice})


def is_head_file(path: object) -> bool:
    """False also for a safetensors file that holds something else, such as a whole model's state."""
    try:
        with safe_open(head_path(str(path)), "pt") as file:
            return {"version", "model"} <= set(file.metadata() or ())
    except (OSError, SafetensorError):
        return False


def open_head(path: PathLike) -> Checkpoint:
    try:
        with safe_open(head_path(path), "pt") as file:
            metadata = file.metadata()
            state = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118  (not a dict)
        architecture = json.loads(metadata["model"])
        if metadata["version"] == "1":
            architecture, state = migrate_head(architecture, state)
        elif metadata["version"] != _VERSION:
            raise InputError(f"{path} has head format {metadata['version']}. Upgrade vit-backbone.")
        if architecture["type"] not in ("BEVDetector", "WaypointPlanner"):
            raise KeyError(architecture["type"])
    except (OSError, SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is missing or damaged, or is not a head file. Copy it again.") from error
    content = {"state_dict": state, "meta": {NOTICE_ENTRY: metadata.get("notice", "")}}
    return Checkpoint(str(path), content, architecture_of(architecture), is_head=True)


def build_stored(architecture: dict[str, Any]) -> Any:
    """The untrained model that a file describes."""
    check_registered(architecture)
    return MODELS.build({key: value for key, value in architecture.items() if key != "feature_cache"})


def load_head(path: PathLike = DEMO_HEAD) -> Any:
    head = open_head(path)
    model = build_stored(head.architecture)
    backbone = {key: x for key, x in model.state_dict().items() if key.startswith(BACKBONE)}
    try:
        model.load_state_dict(head.state | backbone)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the model that it describes: {error}"[:400]) from error
    return model.eval()
