"""The model's side of a swap: backbones, and everything that would load the old model's weights."""

from typing import NamedTuple

from ...errors import InputError
from ...models.backbones.vit_backbone import RESNET_CHANNELS, RESNET_STRIDES
from ..configs import custom_imports, dotted, kind, walk
from .stages import Stages, stages_of

_RESNET_STAGES = list(zip(RESNET_CHANNELS, RESNET_STRIDES))


class Slot(NamedTuple):
    """Where a config holds an image backbone."""

    owner_path: tuple
    owner: dict
    key: str

    @property
    def name(self) -> str:
        return dotted((*self.owner_path, self.key))

    @property
    def has_branch(self) -> bool:
        """Whether the ViTBackbone that now fills it has the convolutional branch."""
        return self.owner[self.key].get("conv_branch", {}) is not None


def find_slots(cfg: dict) -> list[Slot]:
    """Beside an `img_backbone`, a `backbone` is for points. A trained teacher keeps its own."""
    return [
        Slot(path, node, key)
        for path, node in walk(cfg["model"], ("model",))
        if isinstance(node.get(key := "img_backbone" if node.get("img_backbone") else "backbone"), dict)
        and "teacher_config" not in path
    ]


def scope_of(cfg: dict, path: tuple) -> str | None:
    """The library whose registry names the entry at `path`."""
    scope, node = cfg.get("default_scope"), cfg
    for key in path:
        node = node[key]
        scope = node.get("_scope_", scope) if isinstance(node, dict) else scope
    return scope


def swap_backbones(cfg: dict, weights: str, depth: int, conv_branch: bool) -> list[str]:
    slots = find_slots(cfg)
    if not slots:
        raise InputError("its model has no backbone or img_backbone, so it reads no image that a ViT could.")
    for slot in slots:
        _refuse_tied(slot.owner[slot.key])
    if "train_dataloader" in cfg and cfg["train_dataloader"] is None:
        raise InputError(
            "it only runs trained weights (train_dataloader is None), and a new backbone needs "
            "training. Swap the config that trains its detector."
        )
    notes = []
    for slot in slots:
        old = slot.owner[slot.key]
        stages = stages_of(
            old, scope_of(cfg, slot.owner_path), custom_imports(cfg), slot.key == "img_backbone"
        )
        new: dict = {"type": "ViTBackbone", "pretrained": weights, **_maps_keys(stages)}
        slot.owner[slot.key] = new
        notes.append(
            f"{slot.name}: ViTBackbone({weights}) replaces {kind(old)} and its keys. It returns the same "
            f"maps: channels {list(stages.channels)} at strides {list(stages.strides)}."
        )
        frozen = stages.frozen or _has_no_rate(cfg, slot.key)
        if conv_branch:
            new |= {"conv_branch": {"frozen_stages": 4}} if frozen else {}
            notes.append(
                f"{slot.name}: two stages of a pretrained ResNet-18 run beside the ViT, for fine detail."
            )
        else:
            new |= {"conv_branch": None, "vit": {"drop_path": 0.1}}
        if frozen:
            new["frozen_blocks"] = depth
            notes.append(f"{slot.name}: the pretrained weights are frozen, as the old backbone was.")
        if old.get("with_cp"):
            new["with_cp"] = True
        if inner := [name for name in ("dcn", "plugins") if old.get(name)]:
            notes.append(f"{slot.name}: {' and '.join(inner)} went with the old backbone's blocks.")
    return notes


def _refuse_tied(backbone: dict) -> None:
    if kind(backbone) == "ViTBackbone":
        raise InputError("its backbone is a ViTBackbone already. Swap the config that it was made from.")
    if kind(backbone) == "TridentResNet":
        reason = "its detector needs the three dilated branches of ResNet's last stage"
    elif backbone.get("output_img"):
        reason = "its neck, a recursive pyramid, feeds back into a copy of the ResNet"
    else:
        return
    raise InputError(f"{kind(backbone)} cannot be replaced: {reason}. Start from the plain ResNet config.")


def _has_no_rate(cfg: dict, slot_key: str) -> bool:
    rates = ((cfg.get("optim_wrapper") or {}).get("paramwise_cfg") or {}).get("custom_keys", {})
    return any(names_whole(key, slot_key) and rate.get("lr_mult") == 0 for key, rate in rates.items())


def names_whole(custom_key: str, slot_key: str) -> bool:
    """Whether a key of `paramwise_cfg.custom_keys` means all of a backbone."""
    return custom_key.rstrip(".").rpartition(".")[2] in ("backbone", slot_key)


def _maps_keys(stages: Stages) -> dict[str, tuple[int, ...]]:
    """As few keys as describe the maps. ViTBackbone returns ResNet-50's by default."""
    maps = list(zip(stages.channels, stages.strides))
    if maps == _RESNET_STAGES:
        return {}
    if set(maps) <= set(_RESNET_STAGES):
        return {"out_indices": tuple(map(_RESNET_STAGES.index, maps))}
    return {"out_channels": stages.channels, "out_strides": stages.strides}


def fit_preprocessors(cfg: dict) -> list[str]:
    """What `ViTBackbone` checks at the start of a run, beyond the mean and the std."""
    notes = []
    for path, node in walk(cfg["model"], ("model",)):
        if path[-1] != "data_preprocessor" or "teacher_config" in path or not node.get("mean"):
            continue
        for key in ("pad_value", "pad_val"):
            if node.get(key):
                node[key] = 0
                notes.append(f"{dotted(path)}: {key}=0, which is the padding that the ViT ignores.")
        if not node.get("bgr_to_rgb"):  # the pipeline loads RGB, which the built model does not show
            for slot in find_slots(cfg):
                slot.owner[slot.key]["check_input"] = False
    return notes


def drop_old_weights(cfg: dict, keeps_heads: bool) -> list[str]:
    notes = []
    for key, off in (("load_from", None), ("resume", False)):
        if cfg.get(key):
            notes.append(f"{key}: {off}, because it would load a checkpoint of the old model.")
            cfg[key] = off
    if any(slot.owner.get("freeze_img_branch") for slot in find_slots(cfg)):
        cfg["load_from"] = "GIVE_THE_TRAINED_IMAGE_BRANCH.pth"  # so that it cannot train on a random one
        notes.append(
            "load_from: this config freezes its image branch. Swap and train the config that trains the "
            "branch first, and give that checkpoint here."
        )
    for path, node in walk(cfg["model"], ("model",)):
        shared_head = kind(node) == "ResLayer"
        holds_vit = any(kind(child) == "ViTBackbone" for _, child in walk(node))
        if kind(node) == "ViTBackbone" or not (shared_head or holds_vit):
            continue
        if node.get("pretrained"):
            node["pretrained"] = None
            notes.append(f"{dotted(path)}.pretrained: removed, because it points at the old weights.")
        if any(kind(step) == "Pretrained" for _, step in walk(node.get("init_cfg"))):
            node["init_cfg"] = None
            notes.append(f"{dotted(path)}.init_cfg: removed, because it points at the old weights.")
        if shared_head and not keeps_heads:
            node.update(norm_cfg={"type": "BN", "requires_grad": True}, norm_eval=False)
            notes.append(
                f"{dotted(path)}: its batch norm now trains, as it starts without ResNet's statistics."
            )
    return notes
