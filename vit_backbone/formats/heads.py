"""A trained BEV model or planner without its frozen ViT, in one small file. The demo's two ship here."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..errors import InputError
from ..files import PathLike, atomic_path
from ..models.backbones.features import ViTFeatures
from ..models.bev.choice import AnyBEVModel, build_bev
from ..models.bev.spec import BEVSpec
from ..models.fusion.planner import Planner, PlannerSpec
from ..vit.model import ViT
from ..vit.weights.sources import load_checkpoint_meta

DEMO_HEAD = Path(__file__).parents[1] / "trained" / "bev.safetensors"
DEMO_PLANNER = Path(__file__).parents[1] / "trained" / "planner.safetensors"
DEMO_NOTICE = (
    "This head was trained on generated scenes only; on real photographs it is not reliable. "
    "For those, give predict the repository's heads/real_vit-s.safetensors as --checkpoint."
)
NOTICE_ENTRY = "notice"  # in a checkpoint's metadata
_VERSION = "1"
BACKBONE = "encoder.backbone."
_KINDS: dict[str, tuple[Any, Any]] = {"BEVModel": (build_bev, BEVSpec), "Planner": (Planner, PlannerSpec)}


def kind_name(model: AnyBEVModel | Planner) -> str:
    return "Planner" if isinstance(model, Planner) else "BEVModel"


def save_head(
    model: AnyBEVModel | Planner, weights: str, blocks: tuple[int, ...], path: PathLike, notice: str = ""
) -> None:
    """`notice` is what each user of the head should be told, such as its data's licence."""
    state = {
        k: (v.half() if v.is_floating_point() else v).contiguous().cpu()
        for k, v in model.state_dict().items()
        if not k.startswith(BACKBONE)
    }
    about = {"kind": kind_name(model), "weights": weights, "blocks": blocks, "spec": asdict(model.spec)}
    with atomic_path(path) as scratch:
        save_file(state, scratch, {"version": _VERSION, "model": json.dumps(about), "notice": notice})


class Head(NamedTuple):
    kind: str  # "BEVModel" or "Planner"
    spec: Any
    weights: str  # of the frozen ViT
    blocks: tuple[int, ...]
    state: dict[str, Tensor]
    notice: str


def is_head_file(path: object) -> bool:
    """False also for a safetensors file that holds something else, such as a whole model's state."""
    try:
        with safe_open(Path(str(path)).expanduser(), "pt") as file:
            return {"version", "model"} <= set(file.metadata() or ())
    except (OSError, SafetensorError):
        return False


def read_head(path: PathLike) -> Head:
    try:
        with safe_open(Path(path).expanduser(), "pt") as file:
            metadata = file.metadata()
            state = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118  (not a dict)
        if metadata["version"] != _VERSION:
            raise InputError(f"{path} has head format {metadata['version']}. Upgrade vit-backbone.")
        about = json.loads(metadata["model"])
        spec = _KINDS[about["kind"]][1](**about["spec"])
        return Head(
            about["kind"], spec, about["weights"], tuple(about["blocks"]), state, metadata.get("notice", "")
        )
    except (OSError, SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is missing, or is not a head file. A training run's checkpoint also needs its config "
            "(--config, or config=), and a pretrained classifier goes in --weights."
        ) from error


def load_head(path: PathLike = DEMO_HEAD) -> Any:
    head = read_head(path)
    backbone = ViTFeatures(ViT.from_pretrained(head.weights), head.blocks)
    model = _KINDS[head.kind][0](backbone, head.spec)
    model.load_state_dict(head.state | backbone.state_dict(prefix=BACKBONE))
    return model.eval()


def notice_of(path: str | None) -> str:
    """What a head file or a checkpoint tells its users, such as its data's licence."""
    if not path or "://" in path:
        return ""
    if is_head_file(path):
        return read_head(path).notice
    return str(load_checkpoint_meta(Path(path).expanduser()).get(NOTICE_ENTRY, ""))
