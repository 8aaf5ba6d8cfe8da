"""What makes a training step quicker on a CPU, without changing what it computes."""

import ctypes
import platform

import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for the settings of mallopt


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


def keep_freed_memory() -> None:
    """glibc hands a step's activations back to the system, and the next step faults every page in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows
        libc.mallopt(_TRIM_THRESHOLD, 2**30)
