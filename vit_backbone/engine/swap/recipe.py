"""The optimiser's side of a swap."""

from ...errors import InputError
from ..configs import kind
from ..layer_decay import ALONE_LR_MULT, BACKBONE_PART, BESIDE_BRANCH_LR_MULT, DEFAULTS, PARAMWISE_KEYS
from .model import Slot, find_slots, names_whole

LEARNING_RATE = 2e-4
HIGHEST_BACKBONE_RATE = 4e-4  # lidar models use several times this, which would wipe pretrained features
WEIGHT_DECAY = 0.05
WARM_UP_STEPS = 250


def swap_recipe(cfg: dict) -> list[str]:
    wrapper = cfg.get("optim_wrapper")
    if not wrapper:
        return []
    if "optimizer" not in wrapper or "lr" not in wrapper["optimizer"]:
        raise InputError("optim_wrapper must hold one optimizer with an lr.")
    old, notes = wrapper["optimizer"], []
    if kind(old) != "AdamW":
        wrapper["optimizer"] = {"type": "AdamW", "lr": LEARNING_RATE, "weight_decay": WEIGHT_DECAY}
        notes.append(
            f"optim_wrapper: AdamW at lr={LEARNING_RATE} replaces {kind(old)} at lr={old['lr']}, "
            "a recipe made for convolutions."
        )
    notes += _swap_rates(wrapper, find_slots(cfg), _peak_factor(cfg, old["lr"]) * wrapper["optimizer"]["lr"])
    if not wrapper.get("clip_grad"):
        wrapper["clip_grad"] = {"max_norm": 1.0}
        notes.append("optim_wrapper: gradients are clipped, against spikes while the new layers settle.")
    return notes + _swap_schedule(cfg, old["lr"], kind(old) == "AdamW")


def _swap_rates(wrapper: dict, slots: list[Slot], peak_rate: float) -> list[str]:
    """The old backbone's custom keys go. Its rate passes to the convolutional branch, a ResNet too."""
    paramwise = {k: v for k, v in (wrapper.get("paramwise_cfg") or {}).items() if k in PARAMWISE_KEYS}
    old_keys = paramwise.get("custom_keys", {})
    keys = {k: v for k, v in old_keys.items() if not BACKBONE_PART.search(k) or "pts_backbone" in k}
    cap = min(float(f"{HIGHEST_BACKBONE_RATE / peak_rate:.2g}"), 1.0)
    for slot in slots:
        old_mults = [rate.get("lr_mult", 1) for key, rate in old_keys.items() if names_whole(key, slot.key)]
        if slot.has_branch and (mult := min([cap, *old_mults])) != 1:
            keys[f"{slot.key}.conv_branch"] = {"lr_mult": mult}
        if cap != 1:
            keys[f"{slot.key}.levels"] = {"lr_mult": cap}
    if keys or old_keys:
        paramwise["custom_keys"] = keys
    vit_mult = round((BESIDE_BRANCH_LR_MULT if slots[0].has_branch else ALONE_LR_MULT) * cap, 8)
    paramwise = {key: value for key, value in paramwise.items() if key not in DEFAULTS}
    if cap != 1:
        paramwise |= {"vit_lr_mult": vit_mult, "lora_lr_mult": cap}
    wrapper["constructor"] = "ViTLayerDecay"
    if paramwise or "paramwise_cfg" in wrapper:
        wrapper["paramwise_cfg"] = paramwise
    notes = [
        f"optim_wrapper: the last ViT block learns at {vit_mult} of the rate and each earlier one "
        f"at {DEFAULTS['layer_decay']} of the next, which keeps the pretrained features."
    ]
    if dropped := [key for key in old_keys if key not in keys]:
        notes.append(f"optim_wrapper: the custom keys for the old backbone go, such as {dropped[0]!r}.")
    if cap != 1:
        notes.append(
            f"optim_wrapper: the rate peaks at {peak_rate:g}, so the rest of the backbone gets {cap} of it."
        )
    return notes


def _schedule(cfg: dict) -> list[dict]:
    steps = cfg.get("param_scheduler") or []
    return [dict(step) for step in ([steps] if isinstance(steps, dict) else steps)]


def _peak_factor(cfg: dict, old_lr: float) -> float:
    """A cyclic schedule is a cosine whose "minimum" lies above the rate."""
    cosines = [step for step in _schedule(cfg) if kind(step) == "CosineAnnealingLR"]
    return max([1.0] + [step.get("eta_min_ratio") or (step.get("eta_min") or 0) / old_lr for step in cosines])


def _swap_schedule(cfg: dict, old_lr: float, same_optimiser: bool) -> list[str]:
    steps, notes = _schedule(cfg), []
    for step in steps:
        if "Momentum" in kind(step) and same_optimiser:
            continue
        if "Momentum" in kind(step) or "eta_max" in step:
            raise InputError(
                f"param_scheduler's {kind(step)} is tuned to the old optimiser. Remove it, or use a linear, "
                "step or cosine schedule."
            )
        if kind(step) == "CosineAnnealingLR" and step.get("eta_min"):
            step["eta_min_ratio"] = step.pop("eta_min") / old_lr
            notes.append("param_scheduler: eta_min became a ratio, since each block has its own rate.")
        for floor in ("eta_min", "min_value"):
            if step.get(floor):
                step[floor] = 0
                notes.append(f"param_scheduler: {floor}=0, since the early blocks start below the old floor.")
    if not any(_is_warm_up(step) for step in steps):
        loop = cfg.get("train_cfg") or {}
        length = max(min(WARM_UP_STEPS, loop.get("max_iters", 10 * WARM_UP_STEPS) // 10), 2)
        steps.insert(0, {"type": "LinearLR", "start_factor": 0.001, "by_epoch": False, "end": length})
        notes.append(f"param_scheduler: added {length} steps of warm-up, so the new layers settle first.")
    if notes:
        cfg["param_scheduler"] = steps
    return notes


def _is_warm_up(step: dict) -> bool:
    rising = kind(step) == "LinearLR" and step.get("start_factor", 1 / 3) < step.get("end_factor", 1)
    return (rising or "Warmup" in kind(step)) and not step.get("begin")
