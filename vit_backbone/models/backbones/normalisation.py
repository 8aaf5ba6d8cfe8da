"""The warning for a detector that normalises its images for other weights than its ViT's."""

import inspect
import logging
import warnings

import torch
from mmengine.logging import print_log
from torch import nn

from ...vit.encoder import Encoder


def swaps_channels(preprocessor: nn.Module) -> bool | None:
    """Whether a data preprocessor turns BGR into RGB, or None if it is of a kind that does not say."""
    return getattr(preprocessor, "_channel_conversion", getattr(preprocessor, "channel_conversion", None))


def calling_preprocessor() -> nn.Module | None:
    """The data preprocessor of the nearest model that is building or running the caller.

    A backbone has no link to its detector, a runner hook would miss inference, and a module hook would
    run for every model in the process. That leaves the call stack.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = frame.f_locals.get("self")
            if isinstance(owner, nn.Module) and hasattr(owner, "data_preprocessor"):
                return getattr(owner, "data_preprocessor", None)
        frame = frame.f_back
    return None


def check_normalisation(preprocessor: nn.Module, vit: Encoder, weights: str) -> None:
    if (swaps := swaps_channels(preprocessor)) is None:
        return
    wanted = {key: [round(255 * value, 3) for value in getattr(vit, key)] for key in ("mean", "std")}
    faults = [
        f"{key}={values}"
        for key, values in wanted.items()
        if not hasattr(preprocessor, key)
        or not torch.allclose(
            getattr(preprocessor, key).flatten().float().cpu(), torch.tensor(values), atol=1.0
        )
    ]
    if not swaps:
        faults.append("bgr_to_rgb=True (unless the pipeline already loads RGB)")
    if faults:
        message = (
            f"The input normalisation contradicts the weights {weights}: "
            f"model.data_preprocessor needs {', '.join(faults)}. `vit-backbone swap` writes these."
        )
        print_log(message, "current", logging.WARNING)
        warnings.warn(message, stacklevel=2)
