"""What mmengine needs in order to train well on each device, in bfloat16, or on several machines."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from mmengine.config import Config
from mmengine.evaluator import Evaluator
from mmengine.optim import OptimWrapper, OptimWrapperDict
from mmengine.registry import OPTIM_WRAPPERS
from mmengine.runner import Runner

from ..errors import InputError
from .cpu_training import fuse_adam
from .ops import allow_bfloat16


@OPTIM_WRAPPERS.register_module()
class BFloat16OptimWrapper(OptimWrapper):
    """Computes the loss under bfloat16 autocast, on a GPU or a CPU. Its range needs no loss scaling."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        allow_bfloat16()

    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        device = next(model.parameters()).device
        with super().optim_context(model), torch.autocast(device.type, torch.bfloat16), ExitStack() as hooks:
            for module in model.modules():
                if hasattr(module, "roi_layers"):  # mmdet's RoI extractors
                    hooks.enter_context(module.register_forward_pre_hook(_widen_maps))
            yield


def _widen_maps(extractor: torch.nn.Module, inputs: tuple) -> tuple:
    """An extractor rounds its boxes to the dtype of its maps, and past 512 bfloat16 has steps of 4 pixels."""
    return ([level.float() for level in inputs[0]], *inputs[1:]) if inputs else inputs


def use_mixed_precision(cfg: Config, dtype: str) -> None:
    """`dtype` is "float16" or "bfloat16"."""
    if dtype == "bfloat16":
        for key in ("loss_scale", "dtype"):
            cfg.optim_wrapper.pop(key, None)
        cfg.optim_wrapper.type = "BFloat16OptimWrapper"
    elif torch.cuda.is_available():
        cfg.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
    else:
        raise InputError("--amp needs a GPU for float16. On a CPU, use --amp bf16.")


class DeviceRunner(Runner):
    """mmengine's Runner, without the habits that slow a device down or fail on several machines."""

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        built = super().build_optim_wrapper(optim_wrapper)
        for wrapper in built.values() if isinstance(built, OptimWrapperDict) else [built]:
            fuse_adam(wrapper.optimizer)
        return built

    def resume(self, filename: str, *args: Any, map_location: Any = "cpu", **kwargs: Any) -> None:
        """Loaded onto a GPU, the optimiser's step counts stay there, and each is read back every step."""
        super().resume(filename, *args, map_location=map_location, **kwargs)

    def build_evaluator(self, evaluator: Any) -> Evaluator:
        """Gather results through the process group. mmengine uses a folder that other machines lack."""
        built = super().build_evaluator(evaluator)
        for metric in getattr(built, "metrics", ()):
            if getattr(metric, "collect_dir", None) is None:
                metric.collect_device = "gpu"  # mmengine's word for all_gather, which gloo also has
        return built
