"""The optimiser's side of a swap."""

from ...errors import InputError
from ..layer_decay import PARAMWISE_KEYS
from .model import kind

LEARNING_RATE = 2e-4
WEIGHT_DECAY = 0.05
LAYER_DECAY = 0.8
VIT_LR_MULT = 0.25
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
    paramwise = {k: v for k, v in (wrapper.get("paramwise_cfg") or {}).items() if k in PARAMWISE_KEYS}
    if "custom_keys" in paramwise:  # a low rate for `backbone` would also slow the new pyramid inside it
        paramwise["custom_keys"] = {k: v for k, v in paramwise["custom_keys"].items() if "backbone" not in k}
    wrapper["constructor"] = "ViTLayerDecay"
    wrapper["paramwise_cfg"] = paramwise | {"layer_decay": LAYER_DECAY, "vit_lr_mult": VIT_LR_MULT}
    notes.append(
        f"optim_wrapper: the last ViT block learns at {VIT_LR_MULT} of the rate and each earlier one at "
        f"{LAYER_DECAY} of the next, which keeps the pretrained features."
    )
    if not wrapper.get("clip_grad"):
        wrapper["clip_grad"] = {"max_norm": 1.0}
        notes.append("optim_wrapper: gradients are clipped, against spikes while the new layers settle.")
    return notes + _swap_schedule(cfg, old["lr"])


def _swap_schedule(cfg: dict, old_lr: float) -> list[str]:
    old = cfg.get("param_scheduler") or []
    steps, notes = [dict(step) for step in ([old] if isinstance(old, dict) else old)], []
    for step in steps:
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
