"""A trained BEV model or planner without its frozen ViT, in one small file. The demo's two ship here."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file

from ..bev.model import BEVModel
from ..bev.spec import BEVSpec
from ..errors import InputError
from ..files import PathLike, atomic_path
from ..fusion.planner import Planner, PlannerSpec
from ..models.vit import ViT
from ..multicam.backbones import ViTFeatures

DEMO_HEAD = Path(__file__).with_name("bev.safetensors")
DEMO_PLANNER = Path(__file__).with_name("planner.safetensors")
DEMO_NOTICE = "This head was trained on generated scenes only; on real photographs it is not reliable."
_VERSION = "1"
_BACKBONE = "encoder.backbone."
_KINDS: dict[str, tuple[Any, Any]] = {"BEVModel": (BEVModel, BEVSpec), "Planner": (Planner, PlannerSpec)}


def save_head(model: BEVModel | Planner, weights: str, blocks: tuple[int, ...], path: PathLike) -> None:
    state = {
        k: v.half().contiguous().cpu() for k, v in model.state_dict().items() if not k.startswith(_BACKBONE)
    }
    about = {"kind": type(model).__name__, "weights": weights, "blocks": blocks, "spec": asdict(model.spec)}
    with atomic_path(path) as scratch:
        save_file(state, scratch, {"version": _VERSION, "model": json.dumps(about)})


def load_head(path: PathLike = DEMO_HEAD) -> Any:
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        state = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118  (not a dict)
    if metadata["version"] != _VERSION:
        raise InputError(f"{path} has head format {metadata['version']}. Upgrade vit-backbone.")
    about = json.loads(metadata["model"])
    backbone = ViTFeatures(ViT.from_pretrained(about["weights"]), about["blocks"])
    kind, spec = _KINDS[about["kind"]]
    model = kind(backbone, spec(**about["spec"]))
    model.load_state_dict(state | backbone.state_dict(prefix=_BACKBONE))
    return model.eval()
