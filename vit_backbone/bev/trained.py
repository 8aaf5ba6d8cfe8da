"""A trained BEV model without its frozen backbone, in one small file."""

import json
from dataclasses import asdict
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file

from ..errors import InputError
from ..files import PathLike, atomic_path
from ..multicam.backbones import ViTFeatures
from ..weights.pretrained import ViT
from .model import BEVModel
from .spec import BEVSpec

DEMO_HEAD = Path(__file__).with_name("demo_head.safetensors")
DEMO_NOTICE = (
    "This head was trained on generated scenes only; its boxes on real photographs are not reliable."
)
_VERSION = "1"
_BACKBONE = "encoder.backbone."


def save_head(model: BEVModel, weights: str, blocks: tuple[int, ...], path: PathLike) -> None:
    state = {
        k: v.half().contiguous().cpu() for k, v in model.state_dict().items() if not k.startswith(_BACKBONE)
    }
    about = {"weights": weights, "blocks": blocks, "spec": asdict(model.spec)}
    with atomic_path(path) as scratch:
        save_file(state, scratch, {"version": _VERSION, "model": json.dumps(about)})


def load_head(path: PathLike = DEMO_HEAD) -> BEVModel:
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        state = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118  (not a dict)
    if metadata["version"] != _VERSION:
        raise InputError(f"{path} has head format {metadata['version']}. Upgrade vit-backbone.")
    about = json.loads(metadata["model"])
    backbone = ViTFeatures(ViT.from_pretrained(about["weights"]), about["blocks"])
    model = BEVModel(backbone, BEVSpec.from_fields(about["spec"]))
    model.load_state_dict(state | backbone.state_dict(prefix=_BACKBONE))
    return model.eval()
