"""The model's side of a swap: backbones, and everything that would load ResNet weights."""

import itertools
import operator

from ...errors import InputError
from ..backbone import RESNET_CHANNELS, RESNET_STRIDES
from ..configs import walk

RESNETS = ("ResNet", "ResNetV1c", "ResNetV1d", "ResNeXt", "Res2Net", "ResNeSt")
_TIED = {
    "TridentResNet": "its detector needs the three dilated branches of ResNet's last stage",
    "DetectoRS_ResNet": "DetectoRS changes ResNet's own blocks, and its neck feeds back into them",
    "DetectoRS_ResNeXt": "DetectoRS changes ResNet's own blocks, and its neck feeds back into them",
}
DROP_PATH = 0.1


def dotted(path: tuple) -> str:
    return ".".join(map(str, path))


def kind(node: dict) -> str:
    """A node's type without its scope."""
    return str(node.get("type", "")).rpartition(".")[2]


def swap_backbones(cfg: dict, weights: str, depth: int) -> list[str]:
    slots = [
        (path, node, key)
        for path, node in walk(cfg["model"], ("model",))
        for key in ("backbone", "img_backbone")
        if isinstance(node.get(key), dict) and "teacher_config" not in path
    ]
    kinds = [kind(node[key]) for _, node, key in slots]
    if tied := [name for name in kinds if name in _TIED]:
        raise InputError(
            f"{tied[0]} cannot be replaced: {_TIED[tied[0]]}. Start from the plain ResNet config."
        )
    if not set(kinds) & set(RESNETS):
        raise InputError(
            f"its backbone is {' and '.join(kinds) or 'absent'}, not one of {', '.join(RESNETS)}."
        )
    if "train_dataloader" in cfg and cfg["train_dataloader"] is None:
        raise InputError(
            "it only runs trained ResNet weights (train_dataloader is None), and a new backbone needs "
            "training. Swap the config that trains its detector."
        )
    notes = []
    for path, node, key in slots:
        if kind(old := node[key]) in RESNETS:
            node[key] = new = _backbone_for(old, weights)
            channels, strides = _stages(old)
            picked = new.get("out_indices", range(len(strides)))
            notes.append(
                f"{dotted((*path, key))}: ViTBackbone({weights}) replaces {kind(old)}-{old['depth']} and its "
                f"keys. It returns the same maps: channels {[channels[i] for i in picked]} at strides "
                f"{[strides[i] for i in picked]}."
            )
            if _is_frozen(old, cfg):
                new["frozen_blocks"] = depth
                notes.append(f"{dotted((*path, key))}: the ViT is frozen, as the ResNet was.")
            if inner := [name for name in ("dcn", "plugins") if old.get(name)]:
                notes.append(f"{dotted((*path, key))}: {' and '.join(inner)} went with ResNet's blocks.")
    return notes


def _is_frozen(resnet: dict, cfg: dict) -> bool:
    rates = ((cfg.get("optim_wrapper") or {}).get("paramwise_cfg") or {}).get("custom_keys", {})
    stopped = any(key.endswith("backbone") and rate.get("lr_mult") == 0 for key, rate in rates.items())
    return stopped or resnet.get("frozen_stages", -1) >= resnet.get("num_stages", 4)


def _stages(resnet: dict) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if "depth" not in resnet:
        raise InputError("its ResNet has no depth.")
    count = resnet.get("num_stages", 4)
    base = resnet.get("base_channels", 64) * (resnet.get("expansion") or (4 if resnet["depth"] >= 50 else 1))
    strides = itertools.accumulate(resnet.get("strides", (1, 2, 2, 2))[:count], operator.mul)
    return tuple(base * 2**stage for stage in range(count)), tuple(4 * stride for stride in strides)


def _backbone_for(resnet: dict, weights: str) -> dict:
    if resnet.get("in_channels", 3) != 3:
        raise InputError(f"its ResNet takes {resnet['in_channels']} channels, and pretrained ViTs take RGB.")
    channels, strides = _stages(resnet)
    classifier = "mmpretrain" in f"{resnet['type']}{resnet.get('_scope_')}"  # returns only C5 by default
    indices = tuple(resnet.get("out_indices", (3,) if classifier else range(len(strides))))
    backbone: dict = {"type": "ViTBackbone", "pretrained": weights, "vit": {"drop_path": DROP_PATH}}
    if (channels, strides) != (RESNET_CHANNELS, RESNET_STRIDES):
        backbone |= {"out_channels": channels, "out_strides": strides}
    return (
        backbone
        | ({"out_indices": indices} if indices != tuple(range(len(strides))) else {})
        | ({"with_cp": True} if resnet.get("with_cp") else {})
    )


def drop_resnet_weights(cfg: dict) -> list[str]:
    notes = []
    for key, off in (("load_from", None), ("resume", False)):
        if cfg.get(key):
            notes.append(f"{key}: {off}, because it would load a checkpoint of the ResNet model.")
            cfg[key] = off
    for path, node in walk(cfg["model"], ("model",)):
        shared_head = kind(node) == "ResLayer"
        if not shared_head and not any(kind(child) == "ViTBackbone" for _, child in walk(node)):
            continue
        if any(kind(step) == "Pretrained" for _, step in walk(node.get("init_cfg"))):
            node["init_cfg"] = None
            notes.append(f"{dotted(path)}.init_cfg: removed, because it points at ResNet weights.")
        if shared_head:
            node.update(norm_cfg={"type": "BN", "requires_grad": True}, norm_eval=False)
            notes.append(
                f"{dotted(path)}: its batch norm now trains, as it starts without ResNet's statistics."
            )
    return notes
