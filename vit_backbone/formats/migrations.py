"""Every migration: what earlier releases stored, in today's form. See docs/reference/formats.md."""

import hashlib
import json
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from ..models.backbones.maps import SOURCE_STDS_OF_VERSION_1
from ..models.parts import kind, walk
from ..vit.spec import ViTSpec

# Version 1 of a BEV model's config had one flat set of keys, with these defaults.
_FLAT_BEV = dict(
    view="cross_attention", head="centre", token_dim=256, depth_bins=80, layers=3, heads=8, points=2,
    depth_guided=True, temporal=False, queries=900, segmentation=False,
)  # fmt: skip
# The defaults of version 1 that have changed since. Its checkpoints do not state them.
_BACKBONE = dict(
    token_budget=None,
    frozen_blocks=0,
    source_stds=SOURCE_STDS_OF_VERSION_1,
    average_statistics=False,
    check_input=False,
)
_LAYER_DECAY = dict(layer_decay=0.8, vit_lr_mult=1.0, lora_lr_mult=None, vit_bias_lr_mult=1)
_RENAMES = {  # by the start that a model's tensors had in a checkpoint
    "bev.": [
        (r"^depth\b", "view.depth"),
        (r"^attention\b", "view"),
        (r"^(head|objects)\b", "heads.0"),
        (r"^segmentation\b", "heads.1"),
        (r"\bsecond_look\b", "refiner"),
    ],
    "planner.": [(r"^command\b", "streams.navigation"), (r"^state\b", "streams.ego_state")],
}


def migrate_config(cfg: Any, of_version_1: bool = False) -> None:
    """In place. A BEV model's flat keys show the version, or else the config's checkpoint does."""
    model = cfg["model"]
    stated = {key: model[key] for key in _FLAT_BEV if key in model}
    is_flat = all(type(value) is type(_FLAT_BEV[key]) for key, value in stated.items())
    if (
        kind(model) == "BEVDetector"
        and is_flat
        and "neck" not in model
        and (of_version_1 or stated.keys() - {"token_dim"})
    ):
        parts = _bev_parts(_FLAT_BEV | stated)
        for key in stated if parts else ():
            del model[key]
        model.update(parts)
    paramwise = (cfg.get("optim_wrapper") or {}).get("paramwise_cfg") or {}
    if of_version_1 and paramwise.get("custom_keys"):
        paramwise["custom_keys"] = {_renamed(key): value for key, value in paramwise["custom_keys"].items()}


def _bev_parts(flat: dict[str, Any]) -> dict[str, Any]:
    """Nothing for a value that version 1 did not have. The model then names it."""

    def part(name: str, *keys: str) -> dict[str, Any]:
        return {"type": name} | {key: flat[key] for key in keys}

    attention = ("depth_bins", "layers", "heads", "points", "depth_guided", "temporal")
    views = {
        "lift_splat": part("LiftSplat", "depth_bins"),
        "cross_attention": part("BEVCrossAttention", *attention),
    }
    heads = {"centre": part("CentreHead") | {"overlaps": True}, "query": part("QueryHead", "queries")}
    if flat["view"] == "objects" and not flat["segmentation"]:
        return {
            "token_dim": flat["token_dim"],
            "head": [part("ImageHead", "layers", "temporal") | {"upright": False}],
        }
    if flat["view"] not in views or flat["head"] not in heads:
        return {}
    chosen = [heads[flat["head"]], *[part("VehicleMapHead")] * flat["segmentation"]]
    return {"token_dim": flat["token_dim"], "view": views[flat["view"]], "head": chosen}


def _renamed(name: str) -> str:
    for start, renames in _RENAMES.items():
        if name.startswith(start):
            name = name.removeprefix(start)
            for old, new in renames:
                name = re.sub(old, new, name)
            break
    return name


def migrate_checkpoint(content: dict[str, Any]) -> bool:
    """In place, for a checkpoint with no entry of ours. Returns whether it is of version 1.

    mmengine's own runner writes no such entry today either, so the tensors' names must tell.
    """
    state = content["state_dict"]
    names = list(map(str, state))
    if not any(name.startswith(("bev.encoder.project.", "planner.adapter.types.")) for name in names):
        return not any(
            name.startswith(("heads.", "adapter.")) or name.endswith("architecture_json") for name in names
        )
    content["state_dict"] = renamed = OrderedDict((_renamed(key), value) for key, value in state.items())
    renamed._metadata = {_renamed(key): value for key, value in getattr(state, "_metadata", {}).items()}  # type: ignore[attr-defined]
    if averages := content.get("ema_state_dict"):
        content["ema_state_dict"] = OrderedDict(
            (f"module.{_renamed(key.removeprefix('module.'))}" if key.startswith("module.") else key, value)
            for key, value in averages.items()
        )
    return True


def state_defaults_of_version_1(cfg: Any, state: Mapping[str, Any]) -> None:
    """In place, make a config say what a checkpoint of version 1 relied on."""
    specs = [json.loads(bytes(x.tolist()))["spec"] for key, x in state.items() if key.endswith("spec_json")]
    branch: dict[str, Any] = {"conv_branch": {} if any(".conv_branch." in key for key in state) else None}
    for _, node in walk(cfg["model"]):
        if kind(node) == "ViTBackbone":
            node.update({key: value for key, value in (_BACKBONE | branch).items() if key not in node})
            if node["conv_branch"] is not None and not node.get("blocks") and specs:
                node["blocks"] = list(ViTSpec(depth=specs[0]["depth"]).quarter_ends[-3:])
        # The first release ran some of timm's CLIP weights with exact GELU.
        holds_vit = kind(node) in ("ViTBackbone", "ViTFeatures", "ViTClassifier")
        if holds_vit and specs and all(spec["input_norm"] and spec["activation"] == "gelu" for spec in specs):
            node["vit"] = {"activation": "gelu", **(node.get("vit") or {})}
    if (wrapper := cfg.get("optim_wrapper") or {}).get("constructor") == "ViTLayerDecay":
        wrapper["paramwise_cfg"] = _LAYER_DECAY | (wrapper.get("paramwise_cfg") or {})


def optimised_names_of_version_1(names: Sequence[str], state: Mapping[str, Any]) -> list[str]:
    """The order in which version 1 gave these parameters to its optimiser."""
    moved = {name for name in names if name.startswith(("view.", "streams."))}
    in_old_order = iter([name for name in state if name in moved])
    return [next(in_old_order, name) if name in moved else name for name in names]


def migrate_head(about: dict[str, Any], state: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A head file of version 1, to an architecture and its tensors."""
    is_planner = about["kind"] == "Planner"
    backbone = {"type": "ViTFeatures", "pretrained": about["weights"], "blocks": about["blocks"]}
    model = {
        "type": "WaypointPlanner" if is_planner else "BEVDetector",
        "backbone": backbone,
        **about["spec"],
    }
    migrate_config({"model": model}, of_version_1=True)
    return model, {_renamed(("planner." if is_planner else "bev.") + key): x for key, x in state.items()}


def token_source_of_version_1(records: Sequence[Any], descriptions: Sequence[str]) -> str:
    """The hash by which a token folder knew its source, before it had one for each frame."""
    total = hashlib.sha256()
    for record, description in zip(records, descriptions):
        images = [(path.name, path.stat().st_size) for path in record.paths]
        matrices = [record.rig.intrinsics.tolist(), record.rig.ego_from_camera.tolist()]
        total.update(hashlib.sha256(repr((description, matrices, images)).encode()).digest())
    return total.hexdigest()


def comparison_settings_of_version_1(config_text: str, splits: Sequence[Any]) -> dict[str, str]:
    """The hashes by which a comparison knew its config, as mmengine lays it out, and its two splits."""
    data = [
        (s.classes, [(r.path.name, [a.box + (a.label,) for a in r.annotations]) for r in s.records])
        for s in splits
    ]
    texts = {"config": config_text, "data": repr(data)}
    return {
        key: hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16] for key, text in texts.items()
    }
