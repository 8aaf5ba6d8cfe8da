"""What makes a training step quicker on a CPU, without changing what it computes."""

import torch


def fuse_adam(optimiser: torch.optim.Optimizer) -> None:
    """Use torch's one-pass kernel where the config chose none. The default takes seven passes."""
    if type(optimiser) not in (torch.optim.Adam, torch.optim.AdamW) or torch.__version__ < "2.4":
        return
    for group in optimiser.param_groups:
        chosen = group["fused"] is not None or group["foreach"] is not None or group["differentiable"]
        if not chosen and all(map(_suits_fused_kernel, group["params"])):
            group["fused"] = True


def _suits_fused_kernel(weight: torch.Tensor) -> bool:
    return weight.device.type == "cpu" and weight.dtype == torch.float32 and weight.is_contiguous()
