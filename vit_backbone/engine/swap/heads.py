"""`swap --keep-heads`: the hook entry that keeps a trained model's neck and heads."""

import copy
import os

from ...errors import InputError
from ..configs import kind, walk
from ..keep_heads import is_url
from .model import find_slots, scope_of


def keep_heads_hook(cfg: dict, checkpoint: str | None) -> dict:
    """The entry for `custom_hooks`, from the config as it was before the swap."""
    source = checkpoint or cfg.get("load_from")
    if not source:
        raise InputError(
            "--keep-heads needs a trained model, and it has no load_from. Give --checkpoint FILE."
        )
    if not is_url(source):
        source = os.path.abspath(os.path.expanduser(source))
        if not os.path.isfile(source):
            raise InputError(
                f"the checkpoint {checkpoint or cfg['load_from']} is neither a file nor an http(s) address. "
                "Download it, and give the file as load_from, or to swap as --checkpoint FILE."
            )
    if [slot.name for slot in find_slots(cfg)] != ["model.backbone"] or any(
        kind(node) == "Det3DDataPreprocessor" for _, node in walk(cfg["model"])
    ):
        raise InputError(
            "heads can only be kept for 2D models with one backbone, at model.backbone. Run swap without "
            "--keep-heads, or compare with --cfg-options load_from=None."
        )
    scope = {"_scope_": scope_of(cfg, ("model",))} if scope_of(cfg, ("model",)) else {}
    backbone, preprocessor = (
        copy.deepcopy(cfg["model"].get(key)) for key in ("backbone", "data_preprocessor")
    )
    backbone.pop("init_cfg", None)  # its weights come from the checkpoint
    return {
        "type": "KeepHeads",
        "checkpoint": source,
        "old_backbone": scope | backbone,
        "old_preprocessor": scope | (preprocessor or {}),
    }
